# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: batch_memcpy
source: cub/device/dispatch/tuning/tuning_batch_memcpy.cuh
specialisations: {}
parameters:
  threads: {type: int, range: {min: 128, max: 256}, from: observed}
  items: {type: int, range: {min: 8, max: 32}, from: observed}
  bytes_per_thread: {type: int, range: {min: 8, max: 32}, from: observed}
  buffers_per_thread: {type: int, range: {min: 4, max: 4}, from: observed}
  prefer_pow2_bits: {type: bool, values: [false], from: observed}
  block_level_tile_size: {type: int, range: {min: 8192, max: 8192}, from: observed}
  warp_level_threshold: {type: int, range: {min: 128, max: 128}, from: observed}
  block_level_threshold: {type: int, range: {min: 8192, max: 8192}, from: observed}
reference_tunings:
  sm75:
  - {threads: 256, items: 32, bytes_per_thread: 32, kind: selector, name: BatchedCopyLargeBufferPolicy, line: 194}
  - {threads: 128, items: 8, buffers_per_thread: 4, bytes_per_thread: 8, prefer_pow2_bits: false, block_level_tile_size: 8192, warp_level_threshold: 128, block_level_threshold: 8192, kind: selector, name: BatchedCopySmallBufferPolicy, line: 199}
  sm80:
  - {threads: 256, items: 32, bytes_per_thread: 32, kind: selector, name: BatchedCopyLargeBufferPolicy, line: 194}
  - {threads: 128, items: 8, buffers_per_thread: 4, bytes_per_thread: 8, prefer_pow2_bits: false, block_level_tile_size: 8192, warp_level_threshold: 128, block_level_threshold: 8192, kind: selector, name: BatchedCopySmallBufferPolicy, line: 199}
  sm90:
  - {threads: 256, items: 32, bytes_per_thread: 32, kind: selector, name: BatchedCopyLargeBufferPolicy, line: 194}
  - {threads: 128, items: 8, buffers_per_thread: 4, bytes_per_thread: 8, prefer_pow2_bits: false, block_level_tile_size: 8192, warp_level_threshold: 128, block_level_threshold: 8192, kind: selector, name: BatchedCopySmallBufferPolicy, line: 199}
  sm100:
  - {threads: 256, items: 32, bytes_per_thread: 32, kind: selector, name: BatchedCopyLargeBufferPolicy, line: 194}
  - {threads: 128, items: 8, buffers_per_thread: 4, bytes_per_thread: 8, prefer_pow2_bits: false, block_level_tile_size: 8192, warp_level_threshold: 128, block_level_threshold: 8192, kind: selector, name: BatchedCopySmallBufferPolicy, line: 199}
unread: []
