#include <malloc.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <iostream>

#include "commands.h"
#include "json.h"
#include "text.h"

namespace {

using namespace rushlight::cli;

constexpr int kFailure = 1;
constexpr int kMisuse = 2;

constexpr const char* kArgumentsHelp =
    "The method's arguments follow MODEL, by position or as NAME=VALUE. Each is one of these:\n"
    "  a .npy file, a .npz file, or one array of that: data.npz:mask\n"
    "  a tensor to make: randn:1x3x224x224, zeros:8 or ones:1x128:int64\n"
    "  one of those that requires grad: grad:x.npy\n"
    "  a literal: 3, -0.5, True, None, text or \"'quoted'\"\n"
    "  a list, tuple or dict of them: \"[a.npy, b.npy]\", \"(1, 'a')\" or \"{mask: ones:4}\"\n\n"
    "Example: rushlight ";

struct Options {
  Request request;
  std::optional<int> threads;
  std::vector<std::string> plugins;
  std::vector<std::string> kernels;
};

void add_shared_options(CLI::App& app, Options& options) {
  app.add_option("-t,--threads", options.threads, "How many threads share the work")
      ->type_name("N")
      ->check(CLI::Range(1, 1024).description(""));
  app.add_flag("--json", options.request.json, "Print one JSON object instead of text");
}

CLI::App& add_command(CLI::App& app, Options& options, const char* name, const char* purpose) {
  CLI::App& command = *app.add_subcommand(name, purpose);
  command.add_option("MODEL", options.request.model, "A file that Rushlight or torch.jit saved")->required();
  add_shared_options(command, options);
  command.add_option("--plugin", options.plugins, "Load a shared library of custom operators; may be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false);
  return command;
}

CLI::App& add_calling_command(CLI::App& app, Options& options, const char* name, const char* purpose,
                              const char* example) {
  CLI::App& command = add_command(app, options, name, purpose);
  command.add_option("-m,--method", options.request.method, "The method to run, instead of forward")->type_name("NAME");
  command.add_option("--seed", options.request.seed, "Draw the same random numbers in each run")->type_name("N");
  command.allow_extras()->footer(std::string(kArgumentsHelp) + name + " " + example);
  return command;
}

CLI::App& add_running_command(CLI::App& app, Options& options, const char* name, const char* purpose,
                              const char* example) {
  CLI::App& command = add_calling_command(app, options, name, purpose, example);
  command.add_option("--kernels", options.kernels, "Use a .so file that build has written; may be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false);
  const auto choose_device = [&](const std::string& named) {
    try {
      options.request.device = named;
    } catch (const rushlight::Error&) {
      throw CLI::ValidationError("--device", "it is cpu, cuda or cuda:N, not " + named);
    }
  };
  command.add_option_function<std::string>("--device", choose_device, "Where to run: cpu, cuda or cuda:N")
      ->type_name("NAME");
  return command;
}

CLI::App& add_build_command(CLI::App& app, Options& options) {
  CLI::App& build = add_calling_command(
      app, options, "build",
      "Compile the kernels of some example calls into a library; --and[=METHOD] begins another call",
      "policy.pt randn:1x48 --and randn:16x48 -o kernels.so --target x86-64-v3");
  build.add_option("-o,--output", options.request.output, "The .so or .a file to write")->type_name("FILE")->required();
  build
      .add_option("--target", options.request.building.targets,
                  "x86-64-v2, x86-64-v3, x86-64-v4 or aarch64, instead of native; may be repeated")
      ->type_name("NAME")
      ->delimiter(',')
      ->allow_extra_args(false);
  build.add_option("--symbol", options.request.building.symbol, "What C calls the kernels, instead of the file's name")
      ->type_name("NAME");
  return build;
}

// CLI11 would split "[1, 2]" and take "-.5" for an option, so the arguments are whatever it leaves over.
std::vector<std::string> method_arguments(const CLI::App& command) {
  std::vector<std::string> arguments = command.remaining();
  for (const std::string& word : arguments) {
    const bool is_number = word.find_first_of("0123456789.", 1) == 1 || word == "-inf";
    const bool is_known = is_number || (command.get_name() == "build" && begins_call(word));
    if (word.starts_with('-') && !is_known) throw CLI::ExtrasError(std::vector<std::string>{word});
  }
  return arguments;
}

void answer(Answer (*command)(const Request&), const Options& options) {
  if (options.threads) rushlight::set_num_threads(*options.threads);
  if (options.request.seed) rushlight::manual_seed(*options.request.seed);
  // What the model prints must not get into the JSON, so it goes to stderr.
  if (options.request.json) rushlight::set_print_handler([](const std::string& text) { std::cerr << text; });
  for (const std::string& plugin : options.plugins) rushlight::load_plugin(plugin);
  for (const std::string& kernels : options.kernels) rushlight::load_kernels(kernels);
  const Answer given = command(options.request);
  const std::string text = options.request.json ? to_json(given.data) : printable(given.text, "\n");
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::runtime_error("cannot print the result");
  }
}

int complain(const std::exception& error, int status) {
  std::cerr << "rushlight: " << printable(error.what(), "\n\t") << '\n';
  if (status == kMisuse) std::cerr << "Run with --help for more information.\n";
  return status;
}

}  // namespace

int main(int count, char** words) {
#ifdef __GLIBC__
  // The library recycles its large blocks itself. Kept in malloc's heap, they would only leave holes there.
  mallopt(M_MMAP_THRESHOLD, 64 << 10);
#endif
  Options options;
  CLI::App app("Runs TorchScript archives without PyTorch.", "rushlight");
  app.set_version_flag("--version", std::string("rushlight ") + rushlight::version());
  app.require_subcommand(0, 1);
  add_shared_options(app, options);

  CLI::App& run = add_running_command(app, options, "run", "Run a method of a model",
                                      "vad.pt --method audio_forward audio.npy 16000 -o speech.npy");
  run.add_option("-o,--output", options.request.output, "Write the result to a .npy file, or several to a .npz")
      ->type_name("FILE");
  run.add_option("--grad-of", options.request.grad_of,
                 "Also give the gradients of one array of the result, such as arr_0, for each grad: argument")
      ->type_name("NAME");
  run.add_flag("--compress", options.request.compress, "Compress the .npz file");
  const CLI::App& inspect =
      add_command(app, options, "inspect", "List a model's methods and weights, and what in it cannot run");
  CLI::App& explain = add_running_command(app, options, "explain", "Show where the time of a call goes",
                                          "resnet18.pt randn:1x3x224x224 --timeline call.json");
  explain.add_option("--timeline", options.request.timeline, "Also write the launches to a file that Perfetto opens")
      ->type_name("FILE");
  CLI::App& bench = add_running_command(app, options, "bench", "Time a method of a model",
                                        "resnet18.pt randn:1x3x224x224 --threads 2");
  bench.add_option("--runs", options.request.runs, "How many calls to time, instead of a second's worth")
      ->type_name("N")
      ->check(CLI::Range(1, INT32_MAX).description(""));
  CLI::App& quantize = add_command(app, options, "quantize", "Write a copy of a model with narrower weights");
  quantize.add_option("WEIGHTS", options.request.weights, "bfloat16, float16, int8 or int4")
      ->required()
      ->check(CLI::IsMember({"bfloat16", "float16", "int8", "int4"}).description(""));
  quantize.add_option("-o,--output", options.request.output, "The file to write")->type_name("FILE")->required();
  quantize.add_option("--group-size", options.request.quantizing.group_size, "How many weights share a scale")
      ->type_name("N");
  quantize.add_option("--skip", options.request.quantizing.skip, "A submodule to leave as it is; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  quantize.footer("Example: rushlight quantize llama.pt int4 --skip output -o llama-int4.pt");
  const CLI::App& build = add_build_command(app, options);
  app.footer("It exits with 0 for success, 1 for a failure and 2 for misuse.");

  try {
    app.parse(count, words);
    // Checked here, so that an unknown word is reported first, by name.
    if (app.get_subcommands().empty()) throw CLI::RequiredError::Subcommand(1);
    options.request.arguments = method_arguments(*app.get_subcommands()[0]);
    if (options.threads) options.request.building.threads = {*options.threads};
    answer(run        ? run_command
           : inspect  ? inspect_command
           : explain  ? explain_command
           : build    ? build_command
           : quantize ? quantize_command
                      : bench_command,
           options);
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
