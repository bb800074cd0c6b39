# Written by `khone spaces extract`. Figures from CUB, in NVIDIA's CCCL (https://github.com/NVIDIA/cccl), where they were measured.
algorithm: batched_topk
source: cub/device/dispatch/tuning/tuning_batched_topk.cuh
specialisations: {}
parameters:
  threads: {type: int, range: {min: 128, max: 256}, from: observed}
  items: {type: int, range: {min: 2, max: 64}, from: observed}
  load_algorithm: {type: enum, values: [BLOCK_LOAD_WARP_TRANSPOSE], from: observed}
  store_algorithm: {type: enum, values: [BLOCK_STORE_WARP_TRANSPOSE], from: observed}
reference_tunings:
  sm75:
  - {threads: 256, items: 64, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 160}
  - {threads: 256, items: 32, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 161}
  - {threads: 256, items: 16, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 162}
  - {threads: 256, items: 8, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 163}
  - {threads: 256, items: 4, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 164}
  - {threads: 128, items: 2, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 165}
  - {threads: 256, items: 64, kind: selector, name: multi_worker_policy, line: 167}
  sm80:
  - {threads: 256, items: 64, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 160}
  - {threads: 256, items: 32, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 161}
  - {threads: 256, items: 16, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 162}
  - {threads: 256, items: 8, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 163}
  - {threads: 256, items: 4, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 164}
  - {threads: 128, items: 2, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 165}
  - {threads: 256, items: 64, kind: selector, name: multi_worker_policy, line: 167}
  sm90:
  - {threads: 256, items: 64, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 160}
  - {threads: 256, items: 32, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 161}
  - {threads: 256, items: 16, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 162}
  - {threads: 256, items: 8, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 163}
  - {threads: 256, items: 4, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 164}
  - {threads: 128, items: 2, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 165}
  - {threads: 256, items: 64, kind: selector, name: multi_worker_policy, line: 167}
  sm100:
  - {threads: 256, items: 64, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 160}
  - {threads: 256, items: 32, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 161}
  - {threads: 256, items: 16, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 162}
  - {threads: 256, items: 8, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 163}
  - {threads: 256, items: 4, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 164}
  - {threads: 128, items: 2, load_algorithm: BLOCK_LOAD_WARP_TRANSPOSE, store_algorithm: BLOCK_STORE_WARP_TRANSPOSE, kind: selector, name: worker_policy, line: 165}
  - {threads: 256, items: 64, kind: selector, name: multi_worker_policy, line: 167}
unread: []
