"""The counter on HLO whose traffic is worked out by hand. tests/cuda/ gives it the compiler's own."""

import pytest

from structxl_jax.training.traffic import Traffic, count_traffic

KIB = 1024  # of f32[256]
CALLED = """
%double (a: f32[256]) -> bf16[256] {
  %a = f32[256]{0} parameter(0)
  %twice = f32[256]{0} add(%a, %a)
  ROOT %narrow = bf16[256]{0} convert(%twice)
}

%next_row (stack: f32[8,256], at: s32[]) -> (f32[8,256], f32[256]) {
  %stack = f32[8,256]{1,0} parameter(0)
  %at = s32[] parameter(1)
  %view = f32[2048]{0} bitcast(%stack)
  %row = f32[256]{0} dynamic-slice(%view, %at), dynamic_slice_sizes={256}
  %new = f32[2048]{0} dynamic-update-slice(%view, %row, %at)
  %shaped = f32[8,256]{1,0} bitcast(%new)
  ROOT %both = (f32[8,256]{1,0}, /*index=1*/f32[256]{0}) tuple(%shaped, %row)
}

%turn (state: f32[256]) -> f32[256] {
  %state = f32[256]{0} parameter(0)
  ROOT %copied = f32[256]{0} copy(%state)
}

%never (same: f32[256]) -> pred[] {
  %same = f32[256]{0} parameter(0)
  ROOT %no = pred[] constant(false)
}
"""
LOOP = "f32[256]{0} while(%x), condition=%never, body=%turn"
SUM = "f32[256]{0} all-reduce-start(%x), to_apply=%turn, replica_groups="


def traffic_of(instruction):
    entry = f"""
ENTRY %main (x: f32[256]) -> f32[256] {{
  %x = f32[256]{{0}} parameter(0)
  %all = f32[8,256]{{1,0}} parameter(1)
  %i = s32[] parameter(2)
  ROOT %result.1 = {instruction}
}}
"""
    return count_traffic(CALLED + entry, chips=8)


@pytest.mark.parametrize(
    ("instruction", "memory", "sent"),
    [
        ("bf16[256]{0} fusion(%x), kind=kLoop, calls=%double", 1.5 * KIB, 0),
        ("(f32[8,256]{1,0}, f32[256]{0}) fusion(%all, %i), kind=kLoop, calls=%next_row", 3 * KIB + 4, 0),
        ('(f32[8]{0}, s8[4194304]{0}) custom-call(%all, %x), custom_call_target="gemm"', 9 * KIB + 32, 0),
        ("f32[16,16]{1,0} bitcast(%x)", 0, 0),
        (LOOP + ', backend_config={"known_trip_count":{"n":"7"}}', 7 * 2 * KIB, 0),
        (SUM + "{}", 2 * KIB, 2 * 7 / 8 * KIB),
        (SUM + "{{0,1},{2,3},{4,5},{6,7}}", 2 * KIB, KIB),
        (SUM + "[2,4]<=[8]", 2 * KIB, 1.5 * KIB),
        (SUM + "mesh['data'=2,'fsdp'=4] {'fsdp'}", 2 * KIB, 1.5 * KIB),
        ("(f32[256]{0}, f32[2048]{0}) all-gather-start(%x), replica_groups={}", 9 * KIB, 7 * KIB),
        ("f32[256]{0} reduce-scatter(%all), replica_groups={}", 9 * KIB, 7 * KIB),
        ("f32[256]{0} all-reduce-done(%x)", 0, 0),
    ],
)
def test_an_instruction_moves_what_it_reads_and_writes(instruction, memory, sent):
    assert traffic_of(instruction) == Traffic(memory, sent)


def test_a_loop_of_unknown_length_is_not_guessed():
    with pytest.raises(ValueError, match="how often"):
        traffic_of(LOOP)
