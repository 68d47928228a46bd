"""Packing, stacking and unpacking, against naive versions."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.streams import Streams

SHAPES = st.lists(st.tuples(*[st.integers(1, 3)] * 3), max_size=2).map(tuple)
LAYOUTS = st.builds(
    Layout,
    images=SHAPES,
    grids=SHAPES,
    vector=st.integers(0, 3),
    state=st.integers(0, 2),
    seats=st.integers(0, 2),
    mask=st.integers(0, 2),
    depth=st.integers(1, 3),
    rules=st.sampled_from([(), ("bytes",)]),
).filter(lambda layout: layout.parts)


@given(LAYOUTS, st.integers(0, 99))
def test_a_stack_unpacks_to_its_parts_and_gives_its_frames_back(layout, seed):
    rng, steps = np.random.default_rng(seed), range(layout.depth)
    others = sum(map(np.prod, layout.grids)) + layout.vector
    images = [[rng.integers(256, size=(2, *x), dtype="u1") for x in layout.images] for _ in steps]
    numbers = rng.normal(
        size=(layout.depth, 2, others + layout.state + layout.seats + layout.mask)
    ).astype(np.float32)
    frames = list(map(layout.pack, images, numbers))
    packed = layout.stack(frames)

    stacked = [np.stack(image, -1).reshape(2, -1) for image in zip(*images, strict=True)]
    rest = numbers[-1]
    if not layout.images:
        stacked, rest = [np.stack(numbers[..., :others], -1).reshape(2, -1)], rest[:, others:]
    expected = np.hstack([*stacked, rest]).reshape(2, *layout.unpacked_shape)
    np.testing.assert_array_equal(layout.unpack(packed), expected)
    assert packed.shape == (2, *layout.shape) and packed[0].nbytes == layout.nbytes
    assert frames[0][0].nbytes == layout.frame_bytes
    again = layout.stack([layout.frame_of(packed, age) for age in steps])
    assert again.tobytes() == packed.tobytes()
    if layout.images:
        assert (layout.picture_in(packed[0]) == images[-1][0][0, ..., -1]).all()
        assert packed.dtype == np.uint8 or not layout.rules


@given(st.lists(st.sets(st.integers(0, 5)), max_size=30), st.integers(1, 3))
def test_pieces_are_the_rows_of_one_stream_in_the_order_in_which_they_filled(steps, length):
    streams, naive, expected, taken = Streams(length), {}, [], []
    for time, present in enumerate(map(sorted, steps)):
        streams.add(np.array(present, int), {"id": 10 * time + np.array(present, int)})
        for stream in present:
            naive.setdefault(stream, []).append(10 * time + stream)
            if len(naive[stream]) > length:
                expected.append(naive[stream])
                naive[stream] = naive[stream][-1:]
        if streams.ready >= 2:
            taken += streams.take(2)["id"].T.tolist()
    assert taken == expected[: len(expected) - streams.ready]
