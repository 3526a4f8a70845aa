"""Classes of operators, by `Node.kind`."""

# Operators that multiply their input by weights.

WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
WEIGHTED_OR_EMBEDDING = WEIGHTED | {"Gather"}  # an embedding table is a weight matrix whose rows are looked up
WEIGHTED_OR_SEQUENCE = WEIGHTED | {"Attention", "LSTM", "GRU"}  # these hold several matrices in one node
REQUANTIZABLE = WEIGHTED - {"ConvTranspose"}  # those whose weights `fix` can store again

# Operators that change how values are stored, and not what they stand for.

QUANTIZERS = frozenset({"QuantizeLinear", "DynamicQuantizeLinear"})
CONVERSIONS = QUANTIZERS | {"DequantizeLinear", "Cast", "Identity", "Dropout"}
# Two graphs are matched without these, though FakeQuantize and CastLike count as work once a layer is judged.
IGNORED_IN_MATCHING = CONVERSIONS | {"FakeQuantize", "CastLike"}
DECODERS = frozenset({"DequantizeLinear", "Cast", "Identity"})  # from a stored constant to its real values

# Operators that move values and compute none.

RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})  # the order in memory stays
REORDERINGS = RESHAPES | {"Transpose"}  # each value still appears exactly once
MOVES = REORDERINGS | {"Expand", "Slice", "Split", "Tile"}  # values may be dropped or repeated

# Other classes.

ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div"})
CLAMPS = frozenset({"Relu", "Clip"})
SHAPE_READERS = frozenset({"Shape", "Size"})  # the result does not depend on the input's values

# Attributes that depend on the layout, or in which one effect has many spellings, such as axis -1 for 3.
SHAPE_ATTRIBUTES = frozenset(
    {"axis", "axes", "perm", "pads", "auto_pad", "split", "num_outputs", "allowzero", "keepdims", "kernel_shape"}
)
