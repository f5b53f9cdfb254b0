#include <CLI/CLI.hpp>
#include <iostream>

#include "run.h"
#include "rushlight/rushlight.h"

namespace {

constexpr int kFailure = 1;
constexpr int kMisuse = 2;

constexpr const char* kArgumentsHelp =
    "The method's arguments follow MODEL. Each is a .npy file or a literal: 3, -0.5, True, None,\n"
    "text, \"'quoted'\", \"[1, 2]\", \"(1, 'a')\" or \"{'a': 1}\".\n\n"
    "Example: rushlight run vad.pt --method audio_forward audio.npy 16000 -o speech.npy";

// CLI11 would split "[1, 2]" and take "-.5" for an option, so the arguments are whatever it leaves over.
std::vector<std::string> method_arguments(const CLI::App& command) {
  std::vector<std::string> arguments = command.remaining();
  for (const std::string& word : arguments) {
    const bool is_number = word.find_first_of("0123456789.", 1) == 1 || word == "-inf";
    if (word.starts_with('-') && !is_number) throw CLI::ExtrasError(std::vector<std::string>{word});
  }
  return arguments;
}

int complain(const std::exception& error, int status) {
  std::cerr << "rushlight: " << error.what() << '\n';
  if (status == kMisuse) std::cerr << "Run with --help for more information.\n";
  return status;
}

}  // namespace

int main(int count, char** words) {
  CLI::App app("Runs TorchScript archives without PyTorch.", "rushlight");
  app.set_version_flag("--version", std::string("rushlight ") + rushlight::version());
  app.require_subcommand(0, 1);

  rushlight::cli::RunRequest request;
  CLI::App& run = *app.add_subcommand("run", "Run a method of a model");
  run.add_option("MODEL", request.model, "A file that torch.jit.save wrote")->required();
  run.add_option("-m,--method", request.method, "The method to run, instead of forward")->type_name("NAME");
  run.add_option("-o,--output", request.output, "Write the result instead of printing it")->type_name("OUT.npy");
  run.allow_extras()->footer(kArgumentsHelp);

  CLI::App& inspect = *app.add_subcommand("inspect", "List a model's methods and weights, and what in it cannot run");
  inspect.add_option("MODEL", request.model, "A file that torch.jit.save wrote")->required();

  try {
    app.parse(count, words);
    if (inspect) {
      if (!(std::cout << rushlight::inspect(request.model) << std::flush)) throw std::runtime_error("cannot print");
      return 0;
    }
    // Checked here, so that an unknown word is reported first, by name.
    if (!run) throw CLI::RequiredError::Subcommand(1);
    request.arguments = method_arguments(run);
    rushlight::cli::run(request);
    return 0;
  } catch (const CLI::Success& answered) {
    return app.exit(answered);
  } catch (const CLI::ParseError& error) {
    return complain(error, kMisuse);
  } catch (const std::invalid_argument& error) {
    return complain(error, kMisuse);
  } catch (const std::exception& error) {
    return complain(error, kFailure);
  }
}
