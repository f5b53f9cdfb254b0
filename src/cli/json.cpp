#include "json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "text.h"

namespace rushlight::cli {
namespace {

using Json = nlohmann::ordered_json;
using Kind = Value::Kind;

Value elements_of(const Tensor& tensor) {
  static const Module reader =
      compile("def forward(x): return (torch.view_as_real(x) if x.is_complex() else x).tolist()");
  return reader.forward({tensor});
}

Json json_of(double number) {
  if (std::isfinite(number)) return number;
  return std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
}

Json json_of(const Value& value, int depth) {
  if (depth > kMaxDepth) throw std::runtime_error("the result nests too deeply");
  switch (value.kind()) {
    case Kind::None: return nullptr;
    case Kind::Bool: return value.to_bool();
    case Kind::Int: return value.to_int();
    case Kind::Float: return json_of(value.to_double());
    case Kind::Tensor: {
      const Tensor tensor = value.to_tensor();
      return {
          {"dtype", to_string(tensor.dtype())}, {"shape", tensor.shape()}, {"data", json_of(elements_of(tensor), -1)}};
    }
    case Kind::List:
    case Kind::Tuple: {
      Json array = Json::array();
      for (const Value& item : value.items()) array.push_back(json_of(item, depth + 1));
      return array;
    }
    case Kind::Dict: {
      Json object = Json::object();
      for (const auto& [key, item] : value.entries()) {
        if (object.emplace(key_text(key), json_of(item, depth + 1)).second) continue;
        throw std::runtime_error("two keys of a dict are both " + key_text(key) + " in JSON");
      }
      return object;
    }
    default: return key_text(value);
  }
}

}  // namespace

std::string to_json(const Value& value) {
  return json_of(value, 0).dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace rushlight::cli
