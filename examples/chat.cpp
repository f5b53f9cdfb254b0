// Streams the answer of the model that chat.py exports. With a seed it samples, and gives what chat.py does.
//
//   python chat.py export chat.pt int4
//   chat chat.pt "Why is the sky blue?" [SEED]

#include <rushlight/rushlight.h>

#include <iostream>

int main(int count, char** words) {
  if (count != 3 && count != 4) {
    std::cerr << "usage: chat MODEL QUESTION [SEED]\n";
    return 2;
  }
  try {
    const bool samples = count == 4;
    if (samples) rushlight::manual_seed(std::stoll(words[3]));
    const rushlight::Module chat = rushlight::load(words[1]);
    chat.run_method("ask", words[2]);
    while (true) {
      const rushlight::Value piece = chat.run_method("next_piece", samples ? 0.7 : 0.0);
      if (piece.kind() == rushlight::Value::Kind::None) break;
      std::cout << piece.to_string() << std::flush;
    }
    std::cout << '\n';
  } catch (const std::exception& error) {
    std::cerr << "chat: " << error.what() << '\n';
    return 1;
  }
}
