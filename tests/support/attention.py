"""Attention written out in HLO."""

from support.devices import REDUCERS


def causal_attention(length, root="", low="-inf", shift=0, depth=16):
    """Query i sees the keys up to i + `shift`."""
    return f"""HloModule attention
    {REDUCERS}
    ENTRY main {{
      q = f32[2,{length},{depth}] parameter(0)
      k = f32[2,{length},{depth}] parameter(1)
      v = f32[2,{length},{depth}] parameter(2)
      scores = f32[2,{length},{length}] dot(q, k), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
        lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}
      query = s32[2,{length},{length}] iota(), iota_dimension=1
      key = s32[2,{length},{length}] iota(), iota_dimension=2
      shift = s32[] constant({shift})
      shifts = s32[2,{length},{length}] broadcast(shift), dimensions={{}}
      reach = add(query, shifts)
      seen = compare(reach, key), direction=GE
      low = f32[] constant({low})
      lows = f32[2,{length},{length}] broadcast(low), dimensions={{}}
      masked = select(seen, scores, lows)
      least = f32[] constant(-inf)
      most = reduce(masked, least), dimensions={{2}}, to_apply=max_f32
      mosts = f32[2,{length},{length}] broadcast(most), dimensions={{0,1}}
      shifted = subtract(masked, mosts)
      powers = exponential(shifted)
      zero = f32[] constant(0)
      total = reduce(powers, zero), dimensions={{2}}, to_apply=add_f32
      totals = f32[2,{length},{length}] broadcast(total), dimensions={{0,1}}
      weights = divide(powers, totals)
      {"" if root else "ROOT "}result = f32[2,{length},{depth}] dot(weights, v),
        lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
        lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}}
      {root}
    }}"""
