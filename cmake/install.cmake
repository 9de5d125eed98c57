# The library, its headers, and the files that find_package(batchtree) and pkg-config read.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/batchtree)

# A static library passes its dependencies on. One that was fetched is installed with it, and one of the
# system's is named by the file that it was compiled against.
foreach(dependency ${batchtree_fetchable})
  get_target_property(is_the_systems ${dependency} IMPORTED)
  if(is_the_systems)
    get_target_property(library ${dependency} LOCATION)
  else()
    get_target_property(built ${dependency} ALIASED_TARGET)
    install(FILES $<TARGET_FILE:${built}> DESTINATION ${CMAKE_INSTALL_LIBDIR}/batchtree RENAME lib${built}.a)
    set(library $<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/batchtree/lib${built}.a)
  endif()
  target_link_libraries(batchtree INTERFACE $<INSTALL_INTERFACE:${library}>)
  string(REPLACE "$<INSTALL_PREFIX>" "\${prefix}" library ${library})
  string(APPEND pc_libraries " ${library}")
endforeach()
# Again, since libzip needs it after itself.
target_link_libraries(batchtree INTERFACE $<INSTALL_INTERFACE:ZLIB::ZLIB>)

install(TARGETS batchtree EXPORT batchtree INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/batchtree TYPE INCLUDE)
install(EXPORT batchtree NAMESPACE batchtree:: FILE batchtreeTargets.cmake DESTINATION ${package_folder})
# A later release serves a program written for any earlier one.
write_basic_package_version_file(batchtreeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/batchtreeConfig.cmake ${PROJECT_BINARY_DIR}/batchtreeConfigVersion.cmake
        DESTINATION ${package_folder})

set(pc_folder ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH prefix_from_pc_folder /${pc_folder} /)
configure_file(cmake/batchtree.pc.in batchtree.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/batchtree.pc DESTINATION ${pc_folder})
