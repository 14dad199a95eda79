# Each NAME_test.c is one program. Exit status 77 is a skip.
file(GLOB sources CONFIGURE_DEPENDS *_test.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE gw_server)
  target_compile_definitions(${name} PRIVATE GW_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300 LABELS unit)
endforeach()
target_link_libraries(align_test PRIVATE gw_client)
target_link_libraries(perf_figures_test PRIVATE gw_perf)

include(kernels.cmake)
