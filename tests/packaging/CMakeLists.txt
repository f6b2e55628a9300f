# heddle as others install it, outside the checkout. The builds reuse this one's objects.
find_package(Python 3.10 COMPONENTS Interpreter)
if(NOT Python_FOUND OR NOT HEDDLE_INSTALL OR NOT HEDDLE_NVCC OR CMAKE_CXX_FLAGS MATCHES "sanitize")
  return()
endif()

file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE ".*/test_(.*)\\.py" "\\1" name ${script})
  heddle_register_test(packaging_${name} ${Python_EXECUTABLE} -m pytest -q ${script})
  set_property(
    TEST packaging_${name} APPEND
    PROPERTY ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/.deps/python BUILD=${PROJECT_BINARY_DIR} NVCC=${HEDDLE_NVCC}
             CMAKE=${CMAKE_COMMAND} CXX=${CMAKE_CXX_COMPILER})
endforeach()
