"""Between monte's answers and the Responses API objects that Gym's servers exchange."""

import json

from monte_core.api import Answer, Json


def seeded(row: Json, seed: int, rollout: str) -> Json:
    """The row with a seed, which Gym's model server adds to each chat request, and its rollout's tag."""
    params = row["responses_create_params"]
    metadata = params.get("metadata") or {}
    extra = {**json.loads(metadata.get("extra_body") or "{}"), "seed": seed}
    metadata = {**metadata, "extra_body": json.dumps(extra), "monte_rollout": rollout}
    return {**row, "responses_create_params": {**params, "metadata": metadata}}


def from_answer(answer: Answer, row: Json) -> Json:
    """The response that Gym's model server would have built from this reply."""
    if answer.transcript:
        return answer.transcript
    output: list[Json] = []
    if answer.thinking:
        summary = [{"type": "summary_text", "text": answer.thinking}]
        output.append({"id": "rs_0", "type": "reasoning", "summary": summary})
    if answer.text or not answer.thinking:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        output.append(
            {"id": "msg_0", "type": "message", "role": "assistant", "status": "completed", "content": content}
        )
    params = row["responses_create_params"]
    return {
        "id": "resp_0",
        "object": "response",
        "created_at": 0,
        "model": "policy",
        "output": output,
        "status": "incomplete" if answer.truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if answer.truncated else None,
        "parallel_tool_calls": params.get("parallel_tool_calls", True),
        "tool_choice": params.get("tool_choice", "auto"),
        "tools": params.get("tools", []),
        "instructions": params.get("instructions"),
        "metadata": params.get("metadata"),
    }


def to_answer(response: Json) -> Answer:
    """The last reply of a rollout, with all its thinking and tool calls."""

    def items(kind: str) -> list[Json]:
        return [item for item in response["output"] if item.get("type") == kind]

    replies = [item["content"] for item in items("message") if item["role"] == "assistant"] or [""]
    last = replies[-1]
    calls = [
        {"id": call["call_id"], "type": "function", "function": {"name": call["name"], "arguments": call["arguments"]}}
        for call in items("function_call")
    ]
    return Answer(
        text=last if isinstance(last, str) else "".join(part.get("text", "") for part in last),
        thinking="\n".join(part["text"] for item in items("reasoning") for part in item["summary"]),
        truncated=(response.get("incomplete_details") or {}).get("reason") == "max_output_tokens",
        tool_calls=calls or None,
        transcript=response,
    )
