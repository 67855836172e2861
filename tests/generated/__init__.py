"""Generated models and private pipelines, checked against their own behaviour.

The quick run is ``pytest tests/generated``. The long ones exit with 1 on any fault::

    python -m tests.generated --models 5000 --seed 0 --jobs 2
    python -m tests.generated --models 5000 --seed 0 --jobs 2 --privacy

A run counts its outcomes, so that one which refuses everything shows. For each kind of
fault it lists cases as ``--seed S --index I``, and prints one, made small, with a
``--case CODE``. Either repeats that case alone, until the drawing itself is changed.
One kind may have several causes: ``--show 10`` prints more cases of each.

What is drawn follows the library's lists, and `test_lists` fails for an entry that is
not. A class needs a recipe in `steps`, `heads` or `trees`; a setting, a value in
`examples`; a torch function, a place in `convolutions`; and a dtype, one in `tables`.
The fields of a threat are in `threats`, with their meaning in `reach`.
"""
