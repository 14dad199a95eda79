# These test a release build. They share one entry, so that CPack runs once.
add_test(NAME package COMMAND ${GW_PYTHON} -m pytest --build=${PROJECT_BINARY_DIR}
                              ${CMAKE_CURRENT_SOURCE_DIR}
                              --junit-xml=${PROJECT_BINARY_DIR}/junit/package.xml)
set_tests_properties(package PROPERTIES LABELS package TIMEOUT 900)
