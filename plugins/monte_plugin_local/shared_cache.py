"""The fast path's keys and values: a beginning that all prompts share is kept once, and each reply has a row.

One pass reads new prompts and gives every running reply its next token, so a free row is filled at no extra cost.
The model's own layers do all but the attention, which transformers lets a caller replace.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from monte_plugin_local.prefix_tree import ARCHITECTURES, MAX_TOKENS, Tree

_GROWTH = 32
"""Rows and their lengths grow in steps of this, so that the cache is seldom copied."""
_ATTENTION = "monte_shared"


def _attention(module: Any, query: Any, key: Any, value: Any, _: None, **options: Any) -> tuple[torch.Tensor, None]:
    # Heads come first, and those that share a key are grouped, so that no key is repeated.
    grouped = query[0].unflatten(0, (key.shape[1], -1)) * options["scaling"]
    mixed = options["attend"](module.layer_idx, grouped, torch.cat([key, value]), options.get("sliding_window"))
    return mixed.flatten(0, 1).transpose(0, 1)[None], None


transformers.AttentionInterface.register(_ATTENTION, _attention)


def can_share(model: Any, prompt: Sequence[int]) -> bool:
    config = model.config
    # These two kinds choose their frequencies by the longest sequence in a pass.
    by_length = (getattr(config, "rope_parameters", None) or {}).get("rope_type") in ("dynamic", "longrope")
    return config.model_type in ARCHITECTURES and not by_length and len(prompt) <= MAX_TOKENS


def bytes_per_token(model: Any) -> int:
    config = model.config
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(2 * config.num_hidden_layers * config.num_key_value_heads * head * model.dtype.itemsize)


class SharedCache:
    def __init__(self, model: Any, prefix: list[int]) -> None:
        self.prefix = prefix
        self._model = model
        self._shared: list[torch.Tensor] = []
        """For each layer: key or value, head, position, width."""
        self._own: dict[int, torch.Tensor] = {}
        """For each layer: key or value, row, head, position after the prefix, width."""
        self._lengths: list[int] = []

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def advance(self, tokens: list[int], prompts: list[list[int]]) -> torch.Tensor:
        """Add a token to each row, and a row for each prompt. Return every row's next logits."""
        start, running = len(self.prefix), len(tokens)
        if start and not self._shared:
            self._run(self.prefix, list(range(start)), self._read_prefix, [0])
        tree = Tree([prompt[start:] for prompt in prompts])
        positions = [start + at for at in (*self._lengths, *tree.positions)]
        written = self._indexes(self._lengths, tree)
        self._lengths = [*(length + 1 for length in self._lengths), *map(len, tree.places)]
        places = torch.tensor(positions, device=self._model.device)
        step_mask = functools.cache(lambda window: self._step_mask(places[:running], window))
        tree_mask = functools.cache(lambda window: self._tree_mask(tree, places[running:], window))

        def attend(layer: int, query: torch.Tensor, states: torch.Tensor, window: int | None) -> torch.Tensor:
            rows, columns, sources = written
            own = self._with_room(layer, states)
            own[:, rows, :, columns] = states.permute(2, 0, 1, 3)[sources]
            shared = self._shared[layer] if start else states[:, :, :0]
            parts = []
            if running:
                parts.append(_step(query[:, :, :running], shared, own[:, :running], step_mask(window)))
            if prompts:
                seen = torch.cat([shared, states[:, :, running:]], 2)
                parts.append(_read(query[:, :, running:], seen, tree_mask(window)))
            return torch.cat(parts, 2)

        last = [*range(running), *(running + path[-1] for path in tree.places)]
        return self._run([*tokens, *tree.tokens], positions, attend, last)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def keep(self, rows: list[int]) -> None:
        """Keep these rows, in this order. Only those that change their place are copied."""
        if moved := [(to, row) for to, row in enumerate(rows) if to != row]:
            targets, sources = torch.tensor(moved, device=self._model.device).T
            for own in self._own.values():
                own[:, targets] = own[:, sources]
        self._lengths = [self._lengths[row] for row in rows]

    def _run(self, tokens: list[int], positions: list[int], attend: Callable[..., Any], kept: list[int]) -> Any:
        config, tensor = self._model.config, functools.partial(torch.tensor, device=self._model.device)
        inputs = {"input_ids": tensor([tokens]), "position_ids": tensor([positions]), "logits_to_keep": tensor(kept)}
        usual, config._attn_implementation = config._attn_implementation, _ATTENTION
        try:
            return self._model(**inputs, use_cache=False, attend=attend).logits[0]
        finally:
            config._attn_implementation = usual

    def _read_prefix(self, _: int, query: torch.Tensor, states: torch.Tensor, window: int | None) -> torch.Tensor:
        self._shared.append(states)
        places = torch.arange(states.shape[2], device=states.device)
        return _read(query, states, _within(places, places, window) if window else None)

    def _indexes(self, lengths: list[int], tree: Tree) -> torch.Tensor:
        """Return the row and column of each token that a pass adds to the cache, and its place in the pass."""
        running = len(lengths)
        cells = [(row, length, row) for row, length in enumerate(lengths)]
        for row, path in enumerate(tree.places, running):
            cells += [(row, column, running + place) for column, place in enumerate(path)]
        return torch.tensor(cells, device=self._model.device).T

    def _with_room(self, layer: int, states: torch.Tensor) -> torch.Tensor:
        own, rows, length = self._own.get(layer), len(self._lengths), max(self._lengths)
        if own is None or rows > own.shape[1] or length > own.shape[3]:
            # Rows are rounded up only where there are many, since a few may be very long.
            rows += -rows % _GROWTH * (rows > _GROWTH)
            grown = states.new_zeros(2, rows, states.shape[1], length + -length % _GROWTH, states.shape[3])
            if own is not None:
                rows, length = min(rows, own.shape[1]), min(length, own.shape[3])
                grown[:, :rows, :, :length] = own[:, :rows, :, :length]
            own = self._own[layer] = grown
        return own

    def _step_mask(self, places: torch.Tensor, window: int | None) -> torch.Tensor:
        return _within(places, torch.arange(int(places.max()) + 1, device=places.device), window)

    def _tree_mask(self, tree: Tree, places: torch.Tensor, window: int | None) -> torch.Tensor:
        start = len(self.prefix)
        visible = torch.nn.functional.pad(tree.visible().to(places.device), (start, 0), value=True)
        return visible & _within(places, torch.cat([torch.arange(start, device=places.device), places]), window)


def _within(queries: torch.Tensor, keys: torch.Tensor, window: int | None) -> torch.Tensor:
    """Say which positions each position may see: none after it, and none before its window."""
    visible = keys <= queries[:, None]
    return visible & (keys > queries[:, None] - window) if window else visible


def _read(query: torch.Tensor, states: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    keys, values = states[:, :, None].expand(-1, -1, query.shape[1], -1, -1)
    return torch.nn.functional.scaled_dot_product_attention(query, keys, values, mask, is_causal=mask is None, scale=1)


def _step(query: torch.Tensor, shared: torch.Tensor, own: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Attend from one token of each row to the shared beginning and to that row."""
    heads, group, rows, width = query.shape
    start = shared.shape[2]
    own = own[:, :, :, : mask.shape[1] - start]
    to_shared = (query.reshape(heads, -1, width) @ shared[0].mT).view(heads, group, rows, start)
    to_own = (query.permute(2, 0, 1, 3) @ own[0].mT).permute(1, 2, 0, 3)
    scores = torch.cat([to_shared, to_own], -1).masked_fill_(~mask, -torch.inf)
    weights = scores.softmax(-1, dtype=torch.float32).to(query.dtype)
    from_shared = (weights[..., :start].flatten(1, 2) @ shared[1]).view_as(query)
    return from_shared + (weights[..., start:].permute(2, 0, 1, 3) @ own[1]).permute(1, 2, 0, 3)
