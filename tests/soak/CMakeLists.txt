add_library(soak_common STATIC ballot.c life.c)
target_link_libraries(soak_common PUBLIC gradwire)
foreach(program trainer async_trainer table_trainer site)
  add_executable(soak_${program} ${program}.c)
  target_link_libraries(soak_${program} PRIVATE soak_common)
endforeach()

add_executable(soak_ballot_test ballot.c ballot_test.c)
add_test(NAME soak_ballot_test COMMAND soak_ballot_test)
set_tests_properties(soak_ballot_test PROPERTIES LABELS unit)

# add_soak(NAME SANITIZER OPTION...). A build with SANITIZER runs it by default too, and other
# sanitized builds only in the long run.
function(add_soak name sanitizer)
  add_test(NAME ${name} COMMAND ${GW_PYTHON} ${PROJECT_SOURCE_DIR}/tests/soak/soak --seed 1
                                --bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS system TIMEOUT 400 COST 50)
  if(GW_SANITIZE AND NOT GW_SANITIZE MATCHES ${sanitizer})
    set_tests_properties(${name} PROPERTIES LABELS long)
  endif()
endfunction()

add_soak(soak_rounds thread --duration 6s --rounds)
add_soak(soak_async none --duration 6s --async --elastic)
add_soak(soak_tables none --duration 6s --tables --replicas)
add_soak(soak_restarted none --duration 6s --coordinator restarted)
add_soak(soak_elected thread --duration 6s --coordinator elected --replicas)

# AddressSanitizer holds freed memory back, so a sanitized build cannot show that memory is level.
if(GW_SANITIZE)
  add_soak(soak address --duration 20s)
  return()
endif()

# Judging memory takes two minutes, mostly of waiting, so this starts before every other test.
add_soak(soak none --duration 20s --judge-memory)
set_tests_properties(soak PROPERTIES COST 10000)
foreach(kind rounds async tables)
  add_soak(long_soak_${kind} none --duration 20s --judge-memory --${kind})
  set_tests_properties(long_soak_${kind} PROPERTIES LABELS long)
endforeach()
