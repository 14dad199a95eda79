# Makes ctest entries that run pytest. system/conftest.py describes the marks. An entry's label is
# the stage of tools/test that runs it.
set(GW_PYTHON ${PROJECT_SOURCE_DIR}/build/venv/bin/python CACHE FILEPATH
    "A Python that has tools/requirements.txt")
set(junit ${PROJECT_BINARY_DIR}/junit)
file(MAKE_DIRECTORY ${junit})

# Sets OUT to those of the files that use a mark matching MARKS. Leaving out the others saves
# starting pytest for nothing, which it counts as a failure.
function(files_with_mark out marks)
  set(found "")
  foreach(file ${ARGN})
    file(STRINGS ${file} uses REGEX "pytest\\.mark\\.(${marks})")
    if(uses)
      list(APPEND found ${file})
    endif()
  endforeach()
  set(${out} ${found} PARENT_SCOPE)
endfunction()

# Drops from the list FILES those whose pytestmark has a mark matching MARKS.
function(drop_files_marked files_name marks)
  set(kept "")
  foreach(file ${${files_name}})
    file(STRINGS ${file} whole REGEX "^pytestmark.*mark\\.(${marks})")
    if(NOT whole)
      list(APPEND kept ${file})
    endif()
  endforeach()
  set(${files_name} ${kept} PARENT_SCOPE)
endfunction()

# Sets OUT to PREFIX_NAME for the file test_NAME.py.
function(entry_name out prefix file)
  get_filename_component(name ${file} NAME_WE)
  string(REGEX REPLACE "^test_" "" name ${name})
  set(${out} ${prefix}_${name} PARENT_SCOPE)
endfunction()

# ctest starts the costliest entries first, so that none runs alone at the end. A fresh build has no
# record of times, so the guess is the size of the files, and more for each raised time limit.
function(guess_cost name)
  set(cost 0)
  foreach(file ${ARGN})
    file(SIZE ${file} size)
    file(STRINGS ${file} limits REGEX "mark\\.time_limit")
    list(LENGTH limits raised)
    math(EXPR cost "${cost} + ${size} / 200 + 30 * ${raised}")
  endforeach()
  set_tests_properties(${name} PROPERTIES COST ${cost})
endfunction()

# add_pytest(NAME LABEL [IN_VM] [PYTHON PROGRAM] [MARKS EXPRESSION] FILES FILE... [OPTIONS OPTION...])
#
# IN_VM boots the Soft-RoCE machine once for all the files. Its guest can write only to the
# directory that it starts in, and caches only what lies outside it. A test that is stuck in the
# guest's kernel ends the run.
function(add_pytest name label)
  cmake_parse_arguments(PARSE_ARGV 2 arg IN_VM "PYTHON;MARKS" "FILES;OPTIONS")
  if(NOT arg_FILES)
    message(FATAL_ERROR "no file has the marks that ${name} selects")
  elseif(NOT arg_PYTHON)
    set(arg_PYTHON ${GW_PYTHON})
  endif()
  set(command ${arg_PYTHON} -m pytest --build=${PROJECT_BINARY_DIR} --sanitize=${GW_SANITIZE}
              --junit-xml=${junit}/${name}.xml ${arg_OPTIONS} ${arg_FILES})
  if(arg_MARKS)
    list(APPEND command -m ${arg_MARKS})
  endif()
  if(arg_IN_VM)
    add_test(NAME ${name} WORKING_DIRECTORY ${junit}
             COMMAND ${PROJECT_SOURCE_DIR}/tools/softroce-vm env OPENBLAS_NUM_THREADS=1 ${command}
                     --transport=rdma -o faulthandler_timeout=400
                     -o faulthandler_exit_on_timeout=true)
    set_tests_properties(${name} PROPERTIES TIMEOUT 2800 RUN_SERIAL ON ENVIRONMENT VM_TIMEOUT=2700)
  else()
    add_test(NAME ${name} COMMAND ${command})
    set_tests_properties(${name} PROPERTIES TIMEOUT 900)
  endif()
  set_tests_properties(${name} PROPERTIES LABELS ${label})
  guess_cost(${name} ${arg_FILES})
endfunction()
