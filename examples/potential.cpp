// Computes the energy of some atoms, and the forces on them, as a simulation does in each step.
//
//   python potential.py potential.pt
//   potential potential.pt libpotential_plugin.so

#include <rushlight/rushlight.h>

#include <cstdio>

int main(int count, char** words) {
  if (count != 3) {
    std::fputs("usage: potential MODEL PLUGIN\n", stderr);
    return 2;
  }
  try {
    rushlight::load_plugin(words[2]);
    const rushlight::Module model = rushlight::load(words[1]);
    double atoms[4][3] = {{0, 0, 0}, {1.1, 0, 0}, {0, 1.2, 0.3}, {2.4, 1, 0}};
    const auto positions = rushlight::Tensor::from_memory(atoms, rushlight::DType::Float64, {4, 3}).requires_grad_();

    const rushlight::Tensor energy = model.forward({positions}, {{"cutoff", 2.5}}).to_tensor();
    const rushlight::Tensor gradient = rushlight::grad(energy, {positions})[0];

    std::printf("energy %.6f\n", *static_cast<const double*>(energy.data()));
    const auto* slopes = static_cast<const double(*)[3]>(gradient.data());
    for (int i = 0; i < 4; ++i) std::printf("force %.6f %.6f %.6f\n", -slopes[i][0], -slopes[i][1], -slopes[i][2]);
  } catch (const rushlight::Error& error) {
    std::fprintf(stderr, "potential: %s\n", error.what());
    return 1;
  }
}
