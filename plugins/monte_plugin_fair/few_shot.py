"""`few-shot`: the base model, shown training rows as a conversation that it has already had."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from monte_core.api import Answerer, Chat, DoesNotApply, Fitted, Host, Json, Task, TrainingRows
from monte_plugin_fair.files import read_json, write_json

Example = list[Json]
"""A row's turns, without its system prompt and with its answer."""

_INSTRUCTIONS = ("system", "developer")
_USUAL_EXAMPLES = 8
_MOST_TOKENS = 4096
_README = """\
# The base model with examples

`examples.json` holds training rows as chat turns. Send them to the base model after the system prompt, which is in
`system.txt` if the exam has one, and before the request. Examples inside the system prompt do much less.

    import json
    from pathlib import Path

    def messages(request):
        system = [{"role": "system", "content": file.read_text("utf-8")} for file in Path().glob("system.txt")]
        turns = [turn for example in json.loads(Path("examples.json").read_bytes()) for turn in example]
        return [*system, *turns, {"role": "user", "content": request}]
"""


class FewShot:
    def fit(self, rows: TrainingRows, into: Path) -> Fitted:
        prompts = sorted(_tokens(task.messages) for task in rows.tasks)
        usual_prompt, context = prompts[len(prompts) * 9 // 10], _context(rows.tokenizer())
        # A limit near the whole context is never reached, and must not crowd out the examples.
        room = min(_MOST_TOKENS, context - usual_prompt - min(rows.max_tokens, context // 4))
        examples: list[Example] = []
        wanted = max(_USUAL_EXAMPLES, len(rows.labels))
        for example in _candidates(rows, share=room // wanted):
            if len(examples) < wanted and (size := _tokens(example)) <= room:
                examples.append(example)
                room -= size
        if not examples:
            raise DoesNotApply("no training row fits the model's context beside a task")
        # The least needed come first, and are the first to go when a prompt is long.
        write_json(into / "examples.json", examples[::-1])
        (into / "README.md").write_text(_README)
        covered = len({example[-1]["content"] for example in examples})
        gap = f" for {covered} of {len(rows.labels)} labels" if covered < len(rows.labels) else ""
        return Fitted(
            title=f"the base model with {len(examples)} example{'s' * (len(examples) > 1)}{gap}", uses_model=True
        )

    def load(self, folder: Path, base: Chat | None, host: Host) -> Answerer:
        assert base
        examples: list[Example] = read_json(folder / "examples.json")
        warned = False

        async def answer(request: Json) -> Json:
            nonlocal warned
            shown = examples
            while shown:
                try:
                    reply = await base(_with_examples(request, shown))
                except (ValueError, RuntimeError):
                    pass  # How stacks refuse a prompt that is too long. Any other fault is met again below.
                else:
                    if not _ran_out_of_context(request, reply):
                        break
                shown = shown[max(1, len(shown) // 4) :]
            else:
                reply = await base(request)
            if shown is not examples and not warned:
                warned = True
                host.warn(
                    "the few-shot rival got fewer examples on some tasks, since the stack would not take them all"
                )
            return reply

        return answer


def _candidates(rows: TrainingRows, *, share: int) -> Iterator[Example]:
    """Yield examples in the order they are wanted: each label in turn, the commonest first, short ones before long."""
    groups: dict[str | None, list[Example]] = defaultdict(list)
    for task in rows.tasks:
        groups[task.answer if rows.labels else None].append(_as_example(task))
    ordered = sorted(groups, key=lambda label: -rows.labels.get(label or "", 0))
    # Examples within their share of the room keep their random order.
    queues = (sorted(groups[label], key=lambda example: max(share, _tokens(example))) for label in ordered)
    return filter(
        None, itertools.chain.from_iterable(itertools.islice(itertools.zip_longest(*queues), _USUAL_EXAMPLES))
    )


def _as_example(task: Task) -> Example:
    turns = [turn for turn in task.messages if turn["role"] not in _INSTRUCTIONS]
    return [*turns, {"role": "assistant", "content": task.answer}]


def _tokens(turns: Iterable[Json]) -> int:
    """Estimate a length from above, at three bytes a token and five tokens for each turn's markup."""
    return sum(5 + len(str(turn["content"]).encode()) // 3 for turn in turns)


def _context(tokenizer: Path | None) -> int:
    config = read_json(tokenizer / "config.json") if tokenizer and (tokenizer / "config.json").exists() else {}
    config = config.get("text_config", config)
    return int(config.get("max_position_embeddings") or config.get("n_positions") or _MOST_TOKENS)


def _with_examples(request: Json, examples: list[Example]) -> Json:
    opening = list(itertools.takewhile(lambda turn: turn["role"] in _INSTRUCTIONS, request["messages"]))
    return {**request, "messages": [*opening, *itertools.chain(*examples), *request["messages"][len(opening) :]]}


def _ran_out_of_context(request: Json, reply: Json) -> bool:
    """Say whether a reply was cut off before its token limit, and before it had a fair length."""
    written = (reply.get("usage") or {}).get("completion_tokens")
    cut_off = reply["choices"][0].get("finish_reason") == "length"
    return cut_off and written is not None and written < min(request["max_tokens"], 256)
