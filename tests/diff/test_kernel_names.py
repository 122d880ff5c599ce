import pytest

from compare.logs import migraphx_names
from compare.logs.kernel_names import classify

NAMES = {
    "gemm": [
        "Custom_Cijk_Alik_Bljk_HHS_BH_Bias_AS_SAV_MT128x16x128_MI16x16x1_SN_GSUM_gfx942",
        "CustomGSUs_Cijk_Ailk_Bljk_HHS_BH_MT64x16x64_MI16x16x1_gfx942",
        "aiter::fmoe_bf16_blockscaleFp8_g1u1_vs_silu_1tg_32x256",
        "_ZN5aiter47fmoe_stage1_bf16_pertokenFp8_g1u1_32x64_4tg_pf3E",
        "_ZN5aiter35fmoe_bf16_noquant_g1u0_gelu_32x512E.kd",
        "void aiter::wv_splitk_small_fp16_bf16_kernel<__half, 64, 1, 1, 8, 4, 2>(int, int, __half const*)",
        "void wvSplitK_hf_sml_<__hip_bfloat16, 64, 2, 16, 8, 2, 1>(int, int)",
        "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x64_32x6_tn_align4>(Params)",
        "_ZN7cutlass13device_kernelINS_4gemm6kernel13GemmUniversalIN4cute5tupleIJiiiEEEEEEEvNT_6ParamsE",
        "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, float>(cublasGemvParams<float>)",
        "void fbgemm_gpu::jagged_dense_bmm_kernel<32, float>(at::PackedTensorAccessor32<float, 2ul>)",
        "void tiled_gemm<attention_types::half, conv::Layout>(float*)",
    ],
    "convolution": [
        "volta_scudnn_128x64_relu_interior_nn_v1",
        "ampere_scudnn_128x128_stridedB_splitK_small_nn_v1",
        "turing_fp16_s1688cudnn_fp16_256x128_ldg8_relu_f2f_exp_small_nhwc_tn_v1",
        "trt_volta_int8_i8816cudnn_int8_256x64_ldg16_relu_singleBuffer_medium_nt_v1",
        "cudnn::gemm::computeOffsetsKernel(cudnn::gemm::ComputeOffsetsParams)",
        "void pointwise_mult_and_sum_complex<float2, 8, 4>(float2*, float2*, float2*, int)",
        "void cutlass__5x_cudnn::Kernel<cutlass_tensorop_f16_s16816fprop_optimized_f16_128x64_32x6>(Params)",
        "channelwise_conv_add_relu_kernel",
    ],
    "attention": [
        "void ck_tile::kentry<256, 2, ck_tile::FmhaFwdKernel<ck_tile::BlockGemmShape<128>>>(Kargs)",
        "_ZN5aiter41mla_dec_stage1_bf16_a16w16_subQ128_mqa128E",
    ],
    "memory": [
        "void pooled_embedding_kernel<float, 2ul>(at::TensorAccessor<float>, fbgemm_gpu::FixedDivisor)",
        "void pooled_embedding_kernel<fbgemm_gpu::Vec4T<float>, cutlass::gemm::GemmShape<1, 1, 1>>(float*)",
        "void fbgemm_gpu::(anonymous namespace)::index_select_2d_kernel<long, float>(long*)",
        "_ZN10fbgemm_gpu18gather_rows_kernelIfN7cutlass4gemm9GemmShapeEEEvPT_",
        "void at::native::elementwise_kernel<128, 2, at::native::direct_copy_kernel_cuda(at::It&)::{lambda()#3}>(int)",
        "Memcpy HtoD (Pageable -> Device)",
    ],
    "quantize": ["mul_nearbyint_add_clip_convert_kernel"],
    "norm": ["void cudnn::bn_fw_inf_1C11_kernel_NCHW<float, float, true, 1>(float, cudnnTensorStruct)"],
    "pointwise": ["void at::native::vectorized_elementwise_kernel<4, ScaleFunctor<gemm::Half>>(int, Index)"],
    "other": ["void fbgemm_gpu::bounds_check_kernel<long>(matmul::Shape, conv::Params)", "_Z", "<", ")("],
}


@pytest.mark.parametrize(("name", "category"), [(name, kind) for kind in NAMES for name in NAMES[kind]])
def test_a_kernel_is_filed_by_its_own_name(name, category):
    assert classify(name)[0] == category


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("triton_poi_fused_mm_t_10", "pointwise"),
        ("triton_poi_fused_convolution_relu_2", "pointwise"),
        ("triton_poi_fused__scaled_dot_product_cudnn_attention__to_copy_mul_1", "memory"),
        ("triton_per_fused_add_cat_convolution_native_layer_norm_transpose_view_2", "norm"),
        ("triton_red_fused_add_addmm_native_layer_norm_4", "norm"),
        ("triton_per_fused__softmax_bmm_3", "softmax"),
        ("triton_red_fused__to_copy_mm_t_0", "gemm"),
        ("triton_tem_fused_addmm_native_layer_norm_t_view_5", "gemm"),
    ],
)
def test_an_inductor_kernel_is_not_filed_under_a_product_that_it_only_serves(name, category):
    assert classify(name) == (category, "triton")


def test_rocm_kernels_have_their_providers():
    assert [classify(name)[1] for name in NAMES["gemm"][:4]] == ["hipblaslt", "hipblaslt", "aiter", "aiter"]


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("mul_nearbyint_clip_convert_kernel", "quantize"),
        ("convert_div_nearbyint_add_clip_convert_kernel", "quantize"),
        ("nearbyint_kernel", "pointwise"),
        ("channelwise_conv_kernel", "convolution"),
        ("channelwise_conv_add_relu_kernel", "convolution"),
    ],
)
def test_migraphx_generated_kernels(name, category):
    assert migraphx_names.classify(migraphx_names.CODE_OBJECT + name) == (category, "migraphx")
