add_library(soak_common STATIC ballot.c life.c)
target_link_libraries(soak_common PUBLIC gradwire)
foreach(program trainer async_trainer table_trainer site)
  add_executable(soak_${program} ${program}.c)
  target_link_libraries(soak_${program} PRIVATE soak_common)
endforeach()

add_executable(soak_ballot_test ballot.c ballot_test.c)
add_test(NAME soak_ballot_test COMMAND soak_ballot_test)
set_tests_properties(soak_ballot_test PROPERTIES LABELS unit)

add_test(NAME soak COMMAND ${GW_PYTHON} ${PROJECT_SOURCE_DIR}/tools/soak --duration 20s --seed 1
                           --bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
set_tests_properties(soak PROPERTIES LABELS system TIMEOUT 300)
add_test(NAME soak_rounds COMMAND ${GW_PYTHON} ${PROJECT_SOURCE_DIR}/tools/soak --duration 6s --seed 1
                                  --rounds --bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
set_tests_properties(soak_rounds PROPERTIES LABELS system TIMEOUT 300)
add_test(NAME soak_async COMMAND ${GW_PYTHON} ${PROJECT_SOURCE_DIR}/tools/soak --duration 6s --seed 1
                                 --async --elastic --bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
set_tests_properties(soak_async PROPERTIES LABELS system TIMEOUT 300)
add_test(NAME soak_tables COMMAND ${GW_PYTHON} ${PROJECT_SOURCE_DIR}/tools/soak --duration 6s --seed 1
                                  --tables --bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
set_tests_properties(soak_tables PROPERTIES LABELS system TIMEOUT 300)
foreach(how restarted elected)
  add_test(NAME soak_${how} COMMAND ${GW_PYTHON} ${PROJECT_SOURCE_DIR}/tools/soak --duration 6s --seed 1
                                    --coordinator ${how} --bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  set_tests_properties(soak_${how} PROPERTIES LABELS system TIMEOUT 300)
endforeach()
