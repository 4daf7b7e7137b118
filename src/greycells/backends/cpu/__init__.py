"""The CPU backend: kernels written in Python, emitted as LLVM IR, and run on a pool of threads.

target, code, compiler     what to emit for, how to write it, and the cache of machine code
threads, memory, launcher  where kernels run, and on what
formats, packing           how the factors of products lie in memory
tiles, vector_math         the two things that kernels spend their time in
scan_kernel, matmul, ...   the kernels, with the Python that sizes them up
"""
