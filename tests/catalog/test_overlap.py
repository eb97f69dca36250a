"""When two prompts count as the same, and the clusters that follow."""

from hypothesis import given
from hypothesis import strategies as st

from monte_core.api import Task
from monte_core.catalog.overlap import clusters
from monte_core.tables.prompts import prompt_key


@given(st.lists(st.text("abcéÉß中", min_size=1), min_size=1))
def test_a_prompt_key_ignores_case_spacing_and_unicode_form(words):
    import unicodedata

    def key(text):
        return prompt_key([{"role": "system", "content": text}, {"role": "user", "content": text}])

    assert key(" ".join(words)) == key(unicodedata.normalize("NFD", "\n\u00a0 ".join(words).upper()) + "\u200b ")
    assert key(" ".join(words)) != key(" ".join(words) + "d")


@given(st.lists(st.tuples(st.integers(0, 12), st.none() | st.sampled_from("abcd")), min_size=1, max_size=12))
def test_clusters_are_the_connected_groups(rows):
    tasks = [
        Task(id=str(n), messages=[{"role": "user", "content": str(prompt)}], cluster=name)
        for n, (prompt, name) in enumerate(rows)
    ]
    groups = [{n} for n in range(len(rows))]
    for _ in rows:
        groups = [
            {
                m
                for m, other in enumerate(rows)
                for n in group
                if other[0] == rows[n][0] or (other[1] and other[1] == rows[n][1])
            }
            for group in groups
        ]
    assert clusters(tasks) == [str(min(group)) if len(group) > 1 else None for group in groups]
