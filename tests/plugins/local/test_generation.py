"""The batching tricks, against plain transformers on one sequence at a time."""

import random

import pytest

from monte_plugin_local.chat_format import ChatFormat
from support.tiny_model import build_tiny_tokenizer

pytestmark = pytest.mark.heavy

SHARED = list(range(20, 50))
PROMPTS = [[*SHARED, *tail] for tail in ([60, 61, 62, 63], [60, 70], [80, 61, 62, 90, 91, 92, 93], [60, 70], [60])]
PACKED = ["gemma3_text", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3"]
# The window is shorter than a prompt, or is outgrown while generating; positions are learned; a layer is a convolution.
AWKWARD = [
    ("mistral", {"sliding_window": 8}),
    ("gemma3_text", {"sliding_window": 38, "layer_types": ["sliding_attention", "full_attention"]}),
    ("gpt2", {}),
    ("lfm2", {"layer_types": ["conv", "full_attention"]}),
]


def random_model(kind, **changes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 16, "vocab_size": 271}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    tokens = {"pad_token_id": 2, "bos_token_id": 0, "eos_token_id": 1}
    config = AutoConfig.for_model(kind, **sizes, **heads, **tokens, initializer_range=0.5, **changes)
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).eval()


def replies(model, samplings, prompts=PROMPTS):
    from monte_plugin_local.generation import generate
    from monte_plugin_local.sampling import Reply, Sampling

    batch = [Reply(prompt, Sampling(**sampling)) for prompt, sampling in zip(prompts, samplings, strict=True)]
    assert len(list(generate(model, ChatFormat(build_tiny_tokenizer()), batch))) == len(batch)
    return [reply.ids for reply in batch]


def plain(model, prompt, limit, **options):
    import torch

    output = model.generate(torch.tensor([prompt]), max_new_tokens=limit, eos_token_id=[1, 3], **options)
    return output[0, len(prompt) :].tolist()


def test_every_packed_architecture_is_checked_here():
    from monte_plugin_local.prefix_tree import ARCHITECTURES

    assert list(ARCHITECTURES) == PACKED


@pytest.mark.parametrize(("kind", "changes"), [*((kind, {}) for kind in PACKED), *AWKWARD])
def test_a_batch_gives_the_tokens_of_plain_generation(kind, changes):
    model, limits = random_model(kind, **changes), [9, 2, 9, 5, 1]

    batched = replies(model, [{"max_tokens": limit} for limit in limits])

    assert batched == [plain(model, prompt, limit) for prompt, limit in zip(PROMPTS, limits, strict=True)]


@pytest.mark.parametrize(("kind", "changes"), [*((kind, {}) for kind in PACKED), *AWKWARD[:2]])
def test_replies_that_join_and_leave_a_running_batch_are_those_of_plain_generation(kind, changes, monkeypatch):
    from monte_plugin_local.generation import Batch
    from monte_plugin_local.sampling import Reply, Sampling

    monkeypatch.setattr("monte_plugin_local.shared_cache._GROWTH", 2)
    model, draw = random_model(kind, **changes), random.Random(0)
    prompts = [SHARED + draw.choices([60, 61, 62], k=draw.randint(1, 12)) for _ in range(10)]
    waiting = [Reply(prompt, Sampling(max_tokens=draw.randint(1, 10))) for prompt in prompts]
    batch, every = Batch(model, ChatFormat(build_tiny_tokenizer()), waiting, 4, 4), waiting
    while (joining := batch.admit(waiting)) or batch.going:
        batch.step(joining)
        waiting = waiting[len(joining) :]

    assert [reply.ids for reply in every] == [plain(model, reply.prompt, reply.sampling.max_tokens) for reply in every]


def test_a_shared_beginning_is_read_once_however_many_prompts_there_are():
    model, embedded = random_model("llama"), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, args: embedded.append(args[0].numel()))

    replies(model, [{"max_tokens": 1}] * 100, [[*SHARED, *[100 + at] * 20] for at in range(100)])

    assert len(embedded) > 3
    assert sum(embedded) == len(SHARED) + 100 * 20


@pytest.mark.parametrize("kind", PACKED)
def test_a_prefix_tree_computes_each_token_once_and_gives_the_padded_batchs_gradients(kind):
    import torch

    from monte_plugin_local.lean_passes import share_prefixes

    width = max(map(len, PROMPTS))
    tokens = torch.tensor([prompt + [2] * (width - len(prompt)) for prompt in PROMPTS])
    batch = {
        "input_ids": tokens,
        "attention_mask": (tokens != 2).long(),
        "labels": tokens.masked_fill(tokens == 2, -100),
    }
    padded, packed, embedded = random_model(kind), random_model(kind), []
    share_prefixes(packed)
    packed.get_input_embeddings().register_forward_pre_hook(lambda _, args: embedded.append(args[0].numel()))

    for model in (padded, packed):
        model(**batch, use_cache=False).loss.backward()

    assert embedded == [len(SHARED) + 4 + 1 + 7]
    for ours, theirs in zip(packed.parameters(), padded.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-3)


def test_a_large_pass_recomputes_its_activations_and_learns_the_same(monkeypatch):
    import torch

    from monte_plugin_local import lean_passes

    def gradient_and_passes():
        model, passes, tokens = random_model("llama").train(), [], torch.tensor(PROMPTS[:1])
        lean_passes.share_prefixes(model)
        model.model.layers[0].input_layernorm.register_forward_hook(lambda *_: passes.append(1))
        model(input_ids=tokens, attention_mask=torch.ones_like(tokens), labels=tokens, use_cache=False).loss.backward()
        return model.get_input_embeddings().weight.grad, len(passes)

    kept, once = gradient_and_passes()
    monkeypatch.setattr(lean_passes, "ACTIVATION_BUDGET", 0)
    recomputed, twice = gradient_and_passes()

    assert (once, twice) == (1, 2)
    assert torch.equal(kept, recomputed)


def test_a_sampled_reply_depends_on_its_seed_and_not_on_its_batch():
    model = random_model("llama")
    samplings = [{"max_tokens": 8, "temperature": 2, "seed": seed} for seed in range(5)]

    together = replies(model, samplings)

    assert together == [replies(model, [one], [prompt])[0] for one, prompt in zip(samplings, PROMPTS, strict=True)]
    assert PROMPTS[1] == PROMPTS[3]
    assert together[1] != together[3]


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1.0}])
def test_the_narrowest_filter_makes_sampling_greedy(narrow):
    model = random_model("llama")

    assert replies(model, [{"max_tokens": 6, "temperature": 3, **narrow}] * 5) == replies(
        model, [{"max_tokens": 6}] * 5
    )


def test_penalties():
    model, prompt = random_model("llama"), PROMPTS[0]

    def reply(**sampling):
        return replies(model, [{"max_tokens": 60, **sampling}], [prompt])[0]

    assert reply(repetition_penalty=1.7) == plain(model, prompt, 60, repetition_penalty=1.7) != reply()
    assert len(set(reply())) < len(reply())
    for penalised in (reply(presence_penalty=100), reply(frequency_penalty=100)):
        assert len(set(penalised)) == len(penalised)


@pytest.mark.parametrize(("kind", "changes"), [("llama", {}), ("qwen3", {}), *AWKWARD])
def test_each_choice_is_scored_whole_among_the_tokens_that_are_allowed(kind, changes, monkeypatch):
    import torch

    from monte_plugin_local import choosing
    from monte_plugin_local.sampling import Reply

    model = random_model(kind, **changes)
    choices = {"a": [100, 3], "ab": [100, 101, 3], "abc": [100, 101, 102, 3], "d": [103, 3], "e": [104, 105, 3]}

    def whole(prompt, ids):
        with torch.no_grad():
            logits = model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1]
        mask = torch.full_like(logits, -torch.inf)
        for at in range(len(ids)):
            mask[at, [other[at] for other in choices.values() if other[:at] == ids[:at]]] = 0
        return float((logits + mask).log_softmax(-1)[range(len(ids)), ids].sum())

    every = [one for prompt in PROMPTS for one in choosing.candidates(prompt, choices.values())]
    scores = choosing.log_probabilities(model, every)
    assert scores == pytest.approx([whole(prompt, ids) for prompt in PROMPTS for ids in choices.values()], abs=1e-3)
    assert torch.tensor(scores).exp().view(len(PROMPTS), -1).sum(1).tolist() == pytest.approx([1] * len(PROMPTS), 1e-3)

    monkeypatch.setattr(choosing, "_NEW_TOKENS_PER_PASS", 9)
    monkeypatch.setattr(choosing, "_PADDED_TOKENS_PER_PASS", 80)
    chosen = choosing.choose(model, [Reply(prompt, None, choices=choices) for prompt in PROMPTS])
    best = [max(choices, key=lambda text, prompt=prompt: whole(prompt, choices[text])) for prompt in PROMPTS]
    assert [reply.text for reply in chosen] == best


def test_a_mixed_batch_draws_what_torch_draws_for_each_request_alone():
    """Stored answers were drawn in this way, one row at a time."""
    import torch
    from transformers import TopPLogitsWarper

    model = random_model("llama")
    ways = [{"temperature": 2, "top_p": 0.8}, {"temperature": 1.5, "frequency_penalty": 2}]
    samplings = [{"max_tokens": limit, "seed": at, **ways[at % 2]} for at, limit in enumerate([2, 3, 12, 12, 7])]

    def alone(prompt, max_tokens, seed, temperature, top_p=1.0, frequency_penalty=0):
        source, ids = torch.Generator().manual_seed(seed), []
        while len(ids) < max_tokens and ids[-1:] not in ([1], [3]):
            logits = model(torch.tensor([prompt + ids])).logits[:, -1]
            logits = logits - frequency_penalty * torch.tensor(ids, dtype=torch.long).bincount(minlength=271)
            scores = TopPLogitsWarper(top_p)(None, logits / temperature)
            ids.append(int(torch.multinomial(scores[0].softmax(-1), 1, generator=source)))
        return ids

    assert replies(model, samplings) == [alone(prompt, **one) for prompt, one in zip(PROMPTS, samplings, strict=True)]


def test_quick_draws_have_the_models_odds_and_depend_on_no_other_reply():
    import torch

    from monte_plugin_local.sampling import Reply, Sampling, next_tokens

    odds = {0: 0.1, 255: 0.2, 256: 0.3, 400: 0.15, 599: 0.25}
    logits = torch.full([600], -torch.inf).index_put([torch.tensor(list(odds))], torch.tensor([*odds.values()]).log())

    def draw(seeds):
        asked = [Reply([0], Sampling(max_tokens=1, temperature=1, seed=seed), quick_draws=True) for seed in seeds]
        return next_tokens(logits.expand(len(asked), -1), asked)

    drawn = draw(range(4000))
    assert {token: drawn.count(token) / 4000 for token in set(drawn)} == pytest.approx(odds, abs=0.025)
    assert draw(range(50, 70)) == drawn[50:70]
