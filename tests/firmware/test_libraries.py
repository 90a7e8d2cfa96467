"""The manifests and CMake files of an export, in the tools that read them."""

import json

import pytest
import yaml
from c_scripts import run
from models import random_model
from sketches import build_for_uno

import bitfleet
from bitfleet._firmware_sim.export import export

MODEL = random_model(window=8)
PROGRAM = """
#include "first_model.h"
#include "second_model.h"
static bf_word ram[BF_WORDS(FIRST_RAM_BYTES + SECOND_RAM_BYTES)];
int main(void) {
    bf_device *device;
    return bf_open(&device, &first_model, ram, sizeof ram) || first_selftest(device) ||
           bf_open(&device, &second_model, ram, sizeof ram) || second_selftest(device);
}
"""

# Neither SDK can be installed from a package. These stand in for the functions that the export calls.
ESP_IDF = """
set(ESP_PLATFORM 1)
function(idf_component_register)
    cmake_parse_arguments(given "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
    add_library(component STATIC ${given_SRCS} ${given_UNPARSED_ARGUMENTS})
    target_include_directories(component PUBLIC ${given_INCLUDE_DIRS})
endfunction()
add_subdirectory(bitfleet)
target_link_libraries(app PRIVATE component)
"""
ZEPHYR = """
add_library(zephyr_interface INTERFACE)
macro(zephyr_library_named name)
    set(ZEPHYR_CURRENT_LIBRARY ${name})
    add_library(${name} STATIC "")
    target_link_libraries(${name} PUBLIC zephyr_interface)
endmacro()
function(zephyr_library_sources)
    target_sources(${ZEPHYR_CURRENT_LIBRARY} PRIVATE ${ARGN})
endfunction()
function(zephyr_include_directories)
    target_include_directories(zephyr_interface INTERFACE ${ARGN})
endfunction()
set(ZEPHYR_CURRENT_MODULE_DIR ${CMAKE_SOURCE_DIR}/bitfleet)
add_subdirectory(bitfleet)
target_link_libraries(app PRIVATE bitfleet)
"""
PLAIN = "add_subdirectory(bitfleet)\ntarget_link_libraries(app PRIVATE bitfleet)\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "lines"), [("c", PLAIN), ("library", ESP_IDF), ("library", ZEPHYR)], ids=["plain", "esp-idf", "zephyr"]
)
def test_cmake_builds_a_program_of_two_models_of_which_one_was_exported_later(need, tmp_path, form, lines):
    (project := tmp_path / "my project").mkdir()
    (project / "main.c").write_text(PROGRAM)
    (project / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.16)\nproject(app C)\nadd_executable(app main.c)\n{lines}"
    )
    export(MODEL, project / "bitfleet", form, name="first")
    run(need("cmake"), "-Werror=dev", "-S", project, "-B", tmp_path / "build")
    export(random_model(1), project / "bitfleet", form, name="second")
    run(need("cmake"), "--build", tmp_path / "build")
    run(tmp_path / "build" / "app")
    if lines == PLAIN:
        assert b"bf_envelope" not in (program := (tmp_path / "build" / "app").read_bytes())
        assert b"bf_class_name" not in program


def test_the_component_registers_itself_in_esp_idfs_first_pass_which_is_a_script(need, tmp_path):
    export(MODEL, tmp_path, "library")
    (script := tmp_path / "first_pass.cmake").write_text(
        "set(ESP_PLATFORM 1)\nmacro(idf_component_register)\nmessage(registered)\nreturn()\nendmacro()\n"
        "include(${CMAKE_CURRENT_LIST_DIR}/CMakeLists.txt)\n"
    )
    assert run(need("cmake"), "-P", script).stderr == b"registered\n"


def test_the_manifests_name_this_release_and_files_that_exist(pack):
    folder = pack(MODEL, "out", "--format", "library")
    lines = (folder / "library.properties").read_text().splitlines()
    arduino = dict(line.split("=") for line in lines if not line.startswith("#"))
    platformio = json.loads((folder / "library.json").read_text())
    assert arduino["version"] == platformio["version"] == bitfleet.__version__
    assert (folder / "src" / arduino["includes"]).exists()
    module = yaml.safe_load((folder / "zephyr" / "module.yml").read_text())
    assert (folder / module["build"]["cmake"] / "CMakeLists.txt").exists()


@pytest.mark.slow
def test_arduinos_builder_finds_the_library_and_builds_its_serial_example_for_an_uno(need, pack, tmp_path):
    library = pack(MODEL, "libraries/bitfleet", "--format", "library")
    sketch = library / "examples" / "serial_port"
    assert build_for_uno(need, sketch, tmp_path / "build", "-libraries", library.parent).exists()


def test_exporting_again_renews_the_manifests_and_leaves_what_is_the_users(tmp_path):
    export(MODEL, tmp_path, "library", name="first")
    mine = [tmp_path / "CMakeLists.txt", tmp_path / "examples" / "serial_port" / "serial_port.ino"]
    for path in mine:
        path.write_text("mine")
    exported = export(MODEL, tmp_path, "library", name="second")
    assert "includes=second_model.h" in (tmp_path / "library.properties").read_text()
    assert tmp_path / "library.json" in exported.files
    for path in mine:
        assert path.read_text() == "mine"
        assert any(str(path) in note for note in exported.notes)


def test_a_folder_with_its_own_cmake_file_does_not_become_a_zephyr_module(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("mine")
    export(MODEL, tmp_path, "c")
    assert (tmp_path / "model_model.c").exists()
    assert not (tmp_path / "zephyr").exists()
