# The extension module. pip builds it through scikit-build-core; for the tests, build/python holds a whole package.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(Python_FOUND)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import sys; sys.path.append(sys.argv[1]); import nanobind; print(nanobind.cmake_dir(), end='')"
            ${PROJECT_SOURCE_DIR}/.deps/python
    OUTPUT_VARIABLE nanobind_folder ERROR_QUIET)
  set(nanobind_DIR ${nanobind_folder})
  find_package(nanobind CONFIG QUIET)
endif()
if(SKBUILD AND NOT SKBUILD_PROJECT_VERSION VERSION_EQUAL PROJECT_VERSION)
  message(FATAL_ERROR "pyproject.toml and CMakeLists.txt give different versions")
elseif(SKBUILD AND NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python package needs Python's headers (python3-dev on Debian) and nanobind")
elseif(NOT nanobind_FOUND)
  message(STATUS "No nanobind or no Python headers, so the Python module is left out; `make setup` installs them")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(heddle_python STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN heddle ${sources})
# As one file, nanobind's own library compiles in half the time.
get_target_property(nanobind heddle_python LINK_LIBRARIES)
set_target_properties(${nanobind} PROPERTIES SOURCES ${NB_DIR}/src/nb_combined.cpp)
target_compile_options(${nanobind} PRIVATE -w $<$<CONFIG:Release>:-O2>)
target_link_libraries(heddle_python PRIVATE heddle heddle_analysis heddle_checker heddle_emulated_device)
# Only module.cpp uses the commands, for the console script.
target_link_libraries(heddle_python PRIVATE heddle_commands)
heddle_link_operations_first(heddle_python)
target_compile_options(heddle_python PRIVATE $<$<CONFIG:Release>:-O2>)
set_source_files_properties(src/module.cpp PROPERTIES COMPILE_DEFINITIONS HEDDLE_VERSION="${PROJECT_VERSION}")
set_source_files_properties(src/analysis.cpp src/check.cpp src/layouts.cpp src/module.cpp PROPERTIES COMPILE_OPTIONS -O0)
heddle_compile_together(heddle_python operations src/*.cpp EXCEPT src/analysis.cpp src/check.cpp src/layouts.cpp src/module.cpp)
# Nothing of fmt, nanobind or heddle can then clash with another extension's copy.
target_link_options(heddle_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map)
set(package ${CMAKE_CURRENT_BINARY_DIR}/heddle)
set_target_properties(heddle_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY $<1:${package}>)

if(SKBUILD)
  install(TARGETS heddle_python LIBRARY DESTINATION heddle)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION heddle)
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB files CONFIGURE_DEPENDS heddle/*.py heddle/*.pyi heddle/py.typed)
  foreach(file IN LISTS files ITEMS ${CMAKE_CURRENT_SOURCE_DIR}/heddle/_check ${CMAKE_CURRENT_SOURCE_DIR}/heddle/_torch
                                   ${PROJECT_SOURCE_DIR}/include)
    cmake_path(GET file FILENAME name)
    file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
