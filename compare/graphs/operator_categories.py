"""What an ONNX operator, one of ONNX Runtime's own or a layer of OpenVINO spends its time on."""

from compare.records import Category

# A fused operator is filed under its most expensive part.
_OPERATORS: dict[Category, str] = {
    "gemm": """
        MatMul Gemm Einsum FusedMatMul FusedGemm TransposeMatMul FusedMatMulActivation GemmFastGelu GemmFloat8
        MatMulInteger MatMulInteger16 MatMulIntegerToFloat DynamicQuantizeMatMul QLinearMatMul QGemm
        MatMulNBits MatMulBnb4 MatMulFpQ4 QOrderedMatMul MoE QMoE
    """,
    "convolution": """
        Conv ConvTranspose ConvInteger DeformConv FusedConv NhwcConv NhwcFusedConv QLinearConv
        QLinearConvTranspose ConvTransposeWithDynamicPads
    """,
    "quantize": "QuantizeLinear DequantizeLinear DynamicQuantizeLinear",
    "norm": "LRN GroupNorm SkipGroupNorm",
    "softmax": "Softmax LogSoftmax BiasSoftmax QLinearSoftmax Hardmax",
    "pointwise": """
        Abs Acos Acosh Add And Asin Asinh Atan Atanh BiasAdd BiasDropout BiasSplitGelu BitShift BitwiseAnd
        BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Cos Cosh Div Dropout Elu Equal Erf Exp
        Floor Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean
        Min Mish Mod Mul Neg Not Or PRelu Pow QLinearAdd QLinearLeakyRelu QLinearMul QLinearSigmoid
        QLinearWhere Reciprocal Relu RotaryEmbedding Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign
        Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor Gelu BiasGelu FastGelu QuickGelu
    """,
    "memory": """
        Compress Concat ConstantOfShape DepthToSpace Expand Flatten Gather GatherBlockQuantized GatherElements
        GatherND Identity MemcpyFromHost MemcpyToHost OneHot Pad QLinearConcat Range ReorderInput ReorderOutput
        Reshape Resize ReverseSequence Scatter ScatterElements ScatterND Slice SpaceToDepth Split Squeeze
        TensorScatter Tile Transpose Trilu Unsqueeze Upsample
    """,
    # For control flow, only the time outside its body is its own.
    "overhead": "Shape Size If Loop Scan",
}
_CATEGORIES = {name: category for category, names in _OPERATORS.items() for name in names.split()}
_OPENVINO_LAYERS: dict[Category, str] = {
    "gemm": "FullyConnected MatMul LLMMLP QKVProjection",
    "convolution": "Convolution Deconvolution BinaryConvolution DeformableConvolution",
    "attention": "ScaledDotProductAttention MHA",
    "norm": "MVN NormalizeL2 Lrn RMS GRN",
    "quantize": "FakeQuantize",
    "pointwise": "Eltwise Convert Math Subgraph RoPE",
    "memory": "Reorder Concatenation StridedSlice Broadcast Interpolate ShuffleChannels ScatterUpdate",
    "overhead": "Input Output ShapeOf",
}
_OF_LAYER = {layer: category for category, layers in _OPENVINO_LAYERS.items() for layer in layers.split()}


def category_of(operator: str) -> Category:
    if operator.endswith("Attention"):
        return "attention"
    if operator.endswith("Normalization"):
        return "norm"
    return _CATEGORIES.get(operator, "other")


def category_of_layer(layer: str) -> Category:
    return _OF_LAYER.get(layer) or category_of(layer)
