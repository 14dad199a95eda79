set(GW_TORCH_PYTHON ${PROJECT_SOURCE_DIR}/build/torch/bin/python CACHE FILEPATH
    "A Python that has torch and tools/requirements-torch.txt")

file(GLOB files CONFIGURE_DEPENDS test_*.py)

if(GW_SANITIZE)
  # Tests that reach the extension only through gradwire.torch's optimizer are marked unsanitized, but
  # for a few short jobs. The rest share a process, which imports torch once. pytest must not capture
  # a report that ends that process.
  drop_files_marked(files unsanitized)
  add_pytest(python_extension extension PYTHON ${GW_TORCH_PYTHON} FILES ${files}
             OPTIONS --capture=sys)

  # Python is not built with the sanitizer, which must be loaded first, and needs libstdc++ by then
  # to follow torch's exceptions. It sees objects only if they come from malloc. Python frees little
  # at exit, so leaks are not sought.
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so
                  OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(environment LD_PRELOAD=${runtime}:libstdc++.so.6 PYTHONMALLOC=malloc
                  ASAN_OPTIONS=detect_leaks=0:malloc_context_size=8 UBSAN_OPTIONS=print_stacktrace=1)
  set_tests_properties(python_extension PROPERTIES ENVIRONMENT "${environment}")
  return()
endif()

foreach(file ${files})
  entry_name(name python ${file})
  add_pytest(${name} python PYTHON ${GW_TORCH_PYTHON} FILES ${file} MARKS "not long")
endforeach()

# The files in on_ranks are one entry, because they share one job.
file(GLOB on_ranks CONFIGURE_DEPENDS on_ranks/test_*.py)
add_pytest(python_on_ranks python PYTHON ${GW_TORCH_PYTHON} FILES ${on_ranks})

files_with_mark(repeats long ${files})
add_pytest(long_python long PYTHON ${GW_TORCH_PYTHON} FILES ${repeats} MARKS long)

# Python starts slowly in the emulated machine, so a test with this mark keeps its trainers inside
# pytest's process, and its file does not import torch.
files_with_mark(in_vm smoke ${files})
add_pytest(python_rdma rdma IN_VM FILES ${in_vm} MARKS smoke)
