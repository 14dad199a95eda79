set(GW_PYTHON ${PROJECT_SOURCE_DIR}/build/venv/bin/python CACHE FILEPATH
    "A Python that has tools/requirements.txt")

file(GLOB sources CONFIGURE_DEPENDS trainer/*.c)
add_executable(scripted_trainer ${sources})
target_link_libraries(scripted_trainer PRIVATE gradwire m)

# Each NAME.c is a trainer for something that a script cannot say.
file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE gradwire Threads::Threads m)
endforeach()

add_executable(raw_sender raw/raw_sender.c)
target_link_libraries(raw_sender PRIVATE gw_common)

if(NOT GW_SANITIZE)
  add_library(cost_counter MODULE preload/cost_counter.c)
  target_link_libraries(cost_counter PRIVATE ${CMAKE_DL_LIBS})
endif()

set(pytest ${GW_PYTHON} -m pytest --build=${PROJECT_BINARY_DIR} --sanitize=${GW_SANITIZE})
set(junit --junit-xml=${PROJECT_BINARY_DIR}/junit)

# ThreadSanitizer gets the files that make threads meet, and each sanitizer a few of them over shm.
set(threaded "steps|phases|memory|scheduling|deaths|recovery|checkpoint_save|device|metrics|records")
string(APPEND threaded "|shm|streams|tls")
set(sanitized_shm "steps|phases|deaths|recovery_links")

file(GLOB files CONFIGURE_DEPENDS test_*.py)
list(FILTER files EXCLUDE REGEX "_rdma[^/]*\\.py$")
foreach(file ${files})
  get_filename_component(name ${file} NAME_WE)
  string(REGEX REPLACE "^test_" "system_" name ${name})
  file(STRINGS ${file} marks REGEX "^pytestmark")
  if((GW_SANITIZE AND marks MATCHES unsanitized)
     OR (GW_SANITIZE MATCHES thread AND NOT name MATCHES "${threaded}"))
    continue()
  endif()
  add_test(NAME ${name} COMMAND ${pytest} ${file} ${junit}/${name}.xml)
  set_tests_properties(${name} PROPERTIES LABELS system TIMEOUT 900)

  if(NOT marks MATCHES no_shm AND (NOT GW_SANITIZE OR name MATCHES "${sanitized_shm}"))
    add_test(NAME ${name}_over_shm COMMAND ${pytest} ${file} --transport=shm ${junit}/${name}_over_shm.xml)
    set_tests_properties(${name}_over_shm PROPERTIES LABELS system TIMEOUT 900)
  endif()
endforeach()

# One boot serves every test. The guest can write only to the directory that it starts in, and
# caches only what lies outside it. A test that is stuck in its kernel ends the run.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/junit)
function(add_vm_test name label)
  add_test(NAME ${name}
           COMMAND ${PROJECT_SOURCE_DIR}/tools/softroce-vm ${pytest} --transport=rdma ${ARGN}
                   -o faulthandler_timeout=400 -o faulthandler_exit_on_timeout=true
                   ${junit}/${name}.xml
           WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/junit)
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 2800 RUN_SERIAL ON
                                          ENVIRONMENT VM_TIMEOUT=2700)
endfunction()

# The emulated machine is slow, so files that do not depend on the transport have a stage of their own.
set(above_transport "test_(startup|declarations|rules|checkpoint_(save|damage)|command|watch)")
file(GLOB files CONFIGURE_DEPENDS test_*.py)
set(rest ${files})
list(FILTER rest INCLUDE REGEX ${above_transport})
if(GW_SANITIZE)
  add_vm_test(system_rdma rdma ${files} -m smoke)
else()
  list(REMOVE_ITEM files ${rest})
  add_vm_test(system_rdma rdma ${files})
  add_vm_test(system_rdma_rest rdma-rest ${rest})
endif()
