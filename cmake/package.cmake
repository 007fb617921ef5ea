# What is installed, and the Debian package: `cpack` in the build folder.
install(TARGETS trainmem)
install(DIRECTORY configs DESTINATION ${CMAKE_INSTALL_DATADIR}/trainmem)
install(DIRECTORY docs TYPE DOC)
install(FILES README.md CHANGELOG.md TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)

if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(TARGET trainmem POST_BUILD
    COMMAND trainmem help --man > trainmem.1
    COMMAND trainmem help --bash > trainmem.bash
    BYPRODUCTS trainmem.1 trainmem.bash)
  install(FILES ${PROJECT_BINARY_DIR}/trainmem.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${PROJECT_BINARY_DIR}/trainmem.bash RENAME trainmem
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The trainmem maintainers" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "emulator of AI training under memory faults")
set(CPACK_PACKAGE_DESCRIPTION "MPI ranks run pipelined, data-parallel training with all state under an
error-correcting code. trainmem injects faults, recovers from them, and
measures sustained bandwidth and recovery time.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
include(CPack)
