# Writes OUTPUT, a C file that holds the scenarios, models, fault tables and mixes under CONFIGS.
# Run as: cmake -DCONFIGS=... -DOUTPUT=... -P builtin_files.cmake

function(append_list variable pattern)
  file(GLOB files "${CONFIGS}/${pattern}")
  set(text "const struct builtin_file ${variable}[] = {\n")
  foreach(file IN LISTS files)
    get_filename_component(name "${file}" NAME_WLE)
    file(READ "${file}" bytes HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
    string(APPEND text "    {\"${name}\", \"${bytes}\"},\n")
  endforeach()
  file(APPEND "${OUTPUT}" "${text}    {NULL, NULL}};\n")
endfunction()

file(WRITE "${OUTPUT}" "#include \"base/builtin_files.h\"\n")
append_list(builtin_scenarios "*.yaml")
append_list(builtin_models "models/*.json")
append_list(builtin_tables "tables/*.yaml")
append_list(builtin_mixes "mixes/*.yaml")
