// Streams a WAV file through a voice detector, and prints how likely each 32 ms are to be speech.
//
//   voice_detector silero_vad.jit speech.wav
//
// The model takes a chunk of audio and its rate, and keeps its own state from one chunk to the next, as Silero's does.

#include <rushlight/rushlight.h>

#include <algorithm>
#include <cstdio>
#include <fstream>

namespace {

// Reads 16-bit PCM, and mixes its channels.
class WavReader {
 public:
  explicit WavReader(const std::string& path) : file_(path, std::ios::binary) {
    if (!file_) throw std::runtime_error("cannot open " + path);
    const std::string header = bytes(12);
    if (header.substr(0, 4) != "RIFF" || header.substr(8) != "WAVE") throw std::runtime_error("this is no WAV file");
    for (std::string section; (section = bytes(4)) != "data";) {
      const uint32_t size = number(4);
      const std::streampos next = file_.tellg() + std::streamoff{size} + std::streamoff{size % 2};
      if (section == "fmt ") read_format();
      file_.seekg(next);
    }
    if (channels_ == 0) throw std::runtime_error("the WAV file does not state its format");
    frames_left_ = number(4) / (2 * channels_);
  }

  int rate() const { return rate_; }

  // Fills the chunk, with silence after the end. False if there was nothing left.
  bool read(std::vector<float>& chunk) {
    std::fill(chunk.begin(), chunk.end(), 0.0F);
    size_t frame = 0;
    for (; frame < chunk.size() && frames_left_ > 0 && file_.peek() != EOF; ++frame, --frames_left_) {
      for (int i = 0; i < channels_; ++i) chunk[frame] += static_cast<int16_t>(number(2)) / (32768.0F * channels_);
    }
    return frame > 0;
  }

 private:
  void read_format() {
    constexpr uint32_t kPcm = 1;
    const uint32_t encoding = number(2);
    channels_ = static_cast<int>(number(2));
    rate_ = static_cast<int>(number(4));
    bytes(6);
    if (encoding != kPcm || number(2) != 16) throw std::runtime_error("the WAV file is not 16-bit PCM");
  }

  std::string bytes(int count) {
    std::string read(count, '\0');
    if (!file_.read(read.data(), count)) throw std::runtime_error("the WAV file ends too soon");
    return read;
  }

  uint32_t number(int width) {
    const std::string read = bytes(width);
    uint32_t sum = 0;
    for (int i = 0; i < width; ++i) sum |= uint32_t{static_cast<uint8_t>(read[i])} << (8 * i);
    return sum;
  }

  std::ifstream file_;
  int channels_ = 0;
  int rate_ = 0;
  uint32_t frames_left_ = 0;
};

void detect(const std::string& model_path, const std::string& wav_path) {
  WavReader wav(wav_path);
  if (wav.rate() != 8000 && wav.rate() != 16000) throw std::runtime_error("the rate must be 8000 or 16000 Hz");
  const rushlight::Module detector = rushlight::load(model_path);

  // The tensor reads the chunk where it lies, so it is made once.
  constexpr int kChunkMilliseconds = 32;
  const int64_t samples = wav.rate() / 1000 * kChunkMilliseconds;
  const auto chunk = std::make_shared<std::vector<float>>(samples);
  const auto audio = rushlight::Tensor::from_memory(chunk->data(), rushlight::DType::Float32, {1, samples}, {}, chunk);

  for (int64_t start = 0; wav.read(*chunk); start += kChunkMilliseconds) {
    const rushlight::Tensor result = detector.forward({audio, wav.rate()}).to_tensor();
    const float probability = *static_cast<const float*>(result.data());
    std::printf("%.3f s  %.6f%s\n", start / 1000.0, probability, probability > 0.5F ? "  speech" : "");
  }
}

}  // namespace

int main(int count, char** words) {
  if (count != 3) {
    std::fputs("usage: voice_detector MODEL WAV\n", stderr);
    return 2;
  }
  try {
    detect(words[1], words[2]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "voice_detector: %s\n", error.what());
    return 1;
  }
}
