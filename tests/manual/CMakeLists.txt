# Every fenced block of the README and the manual is compiled or run, as blocks.py says, and every link is followed.
find_package(Python 3.10 COMPONENTS Interpreter)
if(NOT Python_FOUND OR NOT HEDDLE_NVCC)
  return()
endif()

foreach(name code commands links)
  heddle_register_test(manual_${name} ${Python_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_property(
    TEST manual_${name} APPEND
    PROPERTY ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/.deps/python HEDDLE=$<TARGET_FILE:heddle_cli> NVCC=${HEDDLE_NVCC}
             HEDDLE_NVCC=${HEDDLE_NVCC} CXX=${CMAKE_CXX_COMPILER})
endforeach()
