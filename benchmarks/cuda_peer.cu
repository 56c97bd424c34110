// cuBLAS or cuDNN as a candidate for unicox's driver, so that both sides are checked and timed alike.
// benchmarks/cuda.py defines the layer above this text: BYTES, IMAGES, SIZE, CHANNELS, OUTPUTS, WINDOW, STRIDE.
// The arrays are x, w, y, and the two blocks, of which the second is the workspace.
#include <type_traits>

#define MUST(call) \
  if (int status = (call)) return status

constexpr size_t WORKSPACE = 1 << 30;
extern "C" const size_t candidate_bytes[2] = {0, WORKSPACE};

#if SIZE == 1
#include <cublas_v2.h>

static cublasHandle_t cublas;

extern "C" int candidate_start(void **arrays) {
  if (!cublas) MUST(cublasCreate(&cublas));
  return cublasSetWorkspace(cublas, arrays[4], WORKSPACE);
}

// cuBLAS is column-major, so it computes the transposed product.
extern "C" int candidate_call(void **arrays) {
  const std::conditional_t<BYTES, int, float> one = 1, zero = 0;
  cudaDataType in = BYTES ? CUDA_R_8I : CUDA_R_16F, out = BYTES ? CUDA_R_32I : CUDA_R_16F;
  return cublasGemmEx(cublas, CUBLAS_OP_T, CUBLAS_OP_N, OUTPUTS, IMAGES, CHANNELS, &one, arrays[1], in, CHANNELS,
                      arrays[0], in, CHANNELS, &zero, arrays[2], out, OUTPUTS,
                      BYTES ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

#else
#include <cudnn.h>

static cudnnHandle_t cudnn;
static cudnnTensorDescriptor_t source, result;
static cudnnFilterDescriptor_t filter;
static cudnnConvolutionDescriptor_t how;
static cudnnConvolutionFwdAlgoPerf_t best;

extern "C" int candidate_start(void **arrays) {
  if (cudnn) return 0;
  cudnnDataType_t in = BYTES ? CUDNN_DATA_INT8 : CUDNN_DATA_HALF, out = BYTES ? CUDNN_DATA_FLOAT : CUDNN_DATA_HALF;
  int side = (SIZE - 1) / STRIDE + 1, found = 0;
  MUST(cudnnCreate(&cudnn));
  MUST(cudnnCreateTensorDescriptor(&source));
  MUST(cudnnCreateTensorDescriptor(&result));
  MUST(cudnnCreateFilterDescriptor(&filter));
  MUST(cudnnCreateConvolutionDescriptor(&how));
  MUST(cudnnSetTensor4dDescriptor(source, CUDNN_TENSOR_NHWC, in, IMAGES, CHANNELS, SIZE, SIZE));
  MUST(cudnnSetTensor4dDescriptor(result, CUDNN_TENSOR_NHWC, out, IMAGES, OUTPUTS, side, side));
  MUST(cudnnSetFilter4dDescriptor(filter, in, CUDNN_TENSOR_NHWC, OUTPUTS, CHANNELS, WINDOW, WINDOW));
  MUST(cudnnSetConvolution2dDescriptor(how, WINDOW / 2, WINDOW / 2, STRIDE, STRIDE, 1, 1, CUDNN_CROSS_CORRELATION,
                                       BYTES ? CUDNN_DATA_INT32 : CUDNN_DATA_FLOAT));
  MUST(cudnnSetConvolutionMathType(how, CUDNN_TENSOR_OP_MATH));
  MUST(cudnnFindConvolutionForwardAlgorithmEx(cudnn, source, arrays[0], filter, arrays[1], how, result, arrays[2], 1,
                                              &found, &best, arrays[4], WORKSPACE));
  MUST(found ? best.status : CUDNN_STATUS_NOT_SUPPORTED);
  return cudnnSetConvolutionMathType(how, best.mathType);
}

extern "C" int candidate_call(void **arrays) {
  const float one = 1, zero = 0;
  return cudnnConvolutionForward(cudnn, &one, source, arrays[0], filter, arrays[1], how, best.algo, arrays[4],
                                 WORKSPACE, &zero, result, arrays[2]);
}
#endif
