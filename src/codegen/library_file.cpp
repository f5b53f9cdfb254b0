#include "codegen/library_file.h"

#include <fstream>
#include <iterator>

#include "base/error.h"
#include "base/os/subprocess.h"
#include "codegen/compiler.h"

namespace rl {
namespace {

std::string member(const std::string& name, const std::string& bytes) {
  return format("{:16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", name, 0, 0, 0, 644, bytes.size()) + bytes +
         (bytes.size() % 2 == 0 ? "" : "\n");
}

std::string big_endian(size_t number) {
  std::string bytes;
  for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(number >> shift);
  return bytes;
}

std::string architecture_of(const Machine& machine) { return machine.triple.substr(0, machine.triple.find('-')); }

}  // namespace

// In the format of GNU's ar. The first member is an index, which says in which member each symbol is.
std::string static_library(std::span<const ObjectFile> objects) {
  const std::string magic = "!<arch>\n";
  std::string members;
  std::string names;
  std::vector<size_t> places;
  for (const ObjectFile& object : objects) {
    for (const std::string& symbol : object.symbols) {
      names += symbol + '\0';
      places.push_back(members.size());
    }
    members += member(format("{}.o/", &object - objects.data()), object.code);
  }
  const auto index_for = [&](size_t start) {
    std::string index = big_endian(places.size());
    for (const size_t place : places) index += big_endian(start + place);
    return member("/", index + names);
  };
  return magic + index_for(magic.size() + index_for(0).size()) + members;
}

std::string find_linker(const Machine& machine) {
  const std::string architecture = architecture_of(machine);
  const std::string gnu = architecture == architecture_of(host_machine()) ? "ld" : architecture + "-linux-gnu-ld";
  for (const std::string& name : {gnu, std::string("ld.lld")}) {
    if (run_program({name, "--version"}).succeeded) return name;
  }
  fail_as("OSError",
          "writing a shared library needs the linker {} or ld.lld, and neither is on the PATH: install binutils for {} "
          "or lld, or write a .a file",
          gnu, architecture);
}

std::string shared_library(std::span<const ObjectFile> objects, const std::string& linker, const std::string& soname) {
  const TemporaryFolder folder;
  const std::string input = folder.path + "/objects.a";
  const std::string output = folder.path + "/linked.so";
  if (!(std::ofstream(input, std::ios::binary) << static_library(objects) << std::flush)) {
    fail_as("OSError", "cannot write {}", input);
  }
  const ProgramResult result = run_program({linker, "-shared", "--strip-all", "-Bsymbolic", "-z", "noexecstack",
                                            "-soname", soname, "--whole-archive", input, "-o", output});
  std::ifstream linked(output, std::ios::binary);
  if (!result.succeeded || !linked) fail_as("OSError", "{} failed: {}", linker, result.output);
  return {std::istreambuf_iterator<char>(linked), {}};
}

}  // namespace rl
