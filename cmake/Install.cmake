# cmake --install, find_package(heddle), and the archive that CPack makes.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/heddle)
set_target_properties(heddle_headers PROPERTIES EXPORT_NAME headers)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/heddle TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/heddle)
install(TARGETS heddle_headers EXPORT heddle INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(target heddle_library heddle_cli heddle_cudart)
  if(TARGET ${target})
    install(TARGETS ${target} EXPORT heddle)
  endif()
endforeach()

install(EXPORT heddle NAMESPACE heddle:: FILE heddle-targets.cmake DESTINATION ${package_folder})
# A program written against a release works with every later one.
write_basic_package_version_file(package/heddle-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/heddle-config.cmake ${CMAKE_CURRENT_LIST_DIR}/Headers.cmake
              ${CMAKE_CURRENT_LIST_DIR}/Check.cmake ${PROJECT_BINARY_DIR}/package/heddle-config-version.cmake
        DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME heddle-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "/\\.git/" "/\\.deps/" "/build(-[a-z]+)?/" "_cache/" "__pycache__/")
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
