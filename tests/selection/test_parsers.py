"""Any text gives a value or a clear error."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devwidget import DeviceError
from devwidget.core.environment import LAUNCH
from devwidget.hardware import VENDORS
from devwidget.hardware.masks import cuda_visible
from devwidget.selection.request import parse_request, split_words
from devwidget.selection.settings import SETTINGS
from devwidget.selection.spec import Spec, parse_spec

CARDS = ["GPU-aa11", "GPU-aa22", "GPU-bb33"]
pieces = st.sampled_from(
    [*"019:,-#'\" =\\\u0663", "cuda", "cpu", "xla", "GPU-", "aa", "--count", "--env", "--drop"]
)
texts = st.text() | st.lists(pieces).map("".join)


@given(texts)
def test_a_spec_that_parses_prints_and_parses_again(text):
    with contextlib.suppress(DeviceError):
        spec = parse_spec(text)
        assert parse_spec(str(spec)) == spec


@given(
    st.sampled_from(["cuda", "rocm", "npu"]),
    st.lists(
        st.integers(0, 99).map(str) | st.from_regex(r"(GPU|MIG)-[0-9a-f]{1,8}", fullmatch=True), unique=True
    ),
)
def test_printing_then_parsing_gives_the_spec_back(kind, selectors):
    spec = Spec(kind, tuple(selectors))
    assert parse_spec(str(spec)) == parse_spec(f" '{str(spec).upper().replace(',', ', ')}' # note") == spec


@given(texts)
def test_any_line_is_a_request_or_a_clear_error(text):
    try:
        request = parse_request(split_words(text))
    except DeviceError as error:
        assert len(str(error).split()) > 4
    else:
        assert request.spec == "" or str(parse_spec(request.spec)) == request.spec


def test_a_line_is_understood_as_people_type_it():
    request = parse_request(
        split_words("\u201cCUDA:0, 2\u201d \u2013drop a, b --env=A=x#y --keep c  # it's fine")
    )
    assert (request.spec, request.drop, request.env, request.keep) == (
        "cuda:0,2",
        ("a", "b"),
        {"A": "x#y"},
        ("c",),
    )


@given(texts)
def test_any_mask_leaves_distinct_cards(text):
    visible = cuda_visible(text, CARDS)
    assert len(set(visible)) == len(visible)
    assert set(visible) <= set(CARDS)


@given(st.sampled_from(list(SETTINGS.values())), texts)
def test_any_value_of_any_setting_can_be_judged(setting, text):
    assert setting.values.fault(text) != ""
    assert setting.values.meaning(text) == setting.values.meaning(text)


@pytest.mark.parametrize(
    ("mask", "indices"),
    [
        (None, [0, 1, 2]),
        *[(mask, []) for mask in ("", "-1", '"0"', "all", "NoDevFiles", "cuda:0", "[0,1]", "0,0", "GPU-aa")],
        ("2, 0", [2, 0]),
        ("0,2,-1,1", [0, 2]),
        ("0-2", [0]),
        ("1gpu2,2x", [1, 2]),
        ("GPU-b,GPU-aa1", [2, 0]),
    ],
)
def test_a_mask_selects_the_cards_that_cuda_would(mask, indices):
    assert cuda_visible(mask, CARDS) == [CARDS[index] for index in indices]


def test_other_vendors_masks_stay_within_the_launch_mask(monkeypatch):
    for name in ("HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"):
        monkeypatch.setitem(LAUNCH, name, "5,2")
    assert VENDORS["rocm"].choose([], [1], {}) == {"HIP_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "2"}
    assert VENDORS["xpu"].choose([], [1], {}) == {"ZE_AFFINITY_MASK": "5"}
    assert VENDORS["npu"].choose([], [0, 3], {}) == {"ASCEND_RT_VISIBLE_DEVICES": "0,3"}
