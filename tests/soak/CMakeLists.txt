add_library(soak_common STATIC ballot.c life.c)
target_link_libraries(soak_common PUBLIC gradwire)
foreach(program trainer async_trainer table_trainer site)
  add_executable(soak_${program} ${program}.c)
  target_link_libraries(soak_${program} PRIVATE soak_common)
endforeach()

add_executable(soak_ballot_test ballot.c ballot_test.c)
add_test(NAME soak_ballot_test COMMAND soak_ballot_test)
set_tests_properties(soak_ballot_test PROPERTIES LABELS unit)

function(add_soak name duration)
  add_test(NAME ${name} COMMAND ${GW_PYTHON} ${PROJECT_SOURCE_DIR}/tests/soak/soak --duration ${duration}
                                --seed 1 --bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS system TIMEOUT 300)
endfunction()

add_soak(soak 20s)
add_soak(soak_rounds 6s --rounds)
add_soak(soak_async 6s --async --elastic)
add_soak(soak_tables 6s --tables --replicas)
add_soak(soak_restarted 6s --coordinator restarted)
add_soak(soak_elected 6s --coordinator elected --replicas)
