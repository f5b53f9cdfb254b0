#include "runtime/builtin_attributes.h"

namespace rl {
namespace {

// What `dir` lists. A type has the names of the one that it `extends` too, and each name ends in a space.
constexpr struct {
  std::string_view type;
  std::string_view extends;
  std::string_view names;
} kAttributes[] = {
    {"object", "",
     "__class__ __delattr__ __dir__ __doc__ __eq__ __format__ __ge__ __getattribute__ __getstate__ __gt__ __hash__ "
     "__init__ __init_subclass__ __le__ __lt__ __ne__ __new__ __reduce__ __reduce_ex__ __repr__ __setattr__ "
     "__sizeof__ __str__ __subclasshook__ "},
    {"NoneType", "object", "__bool__ "},
    {"int", "object",
     "__abs__ __add__ __and__ __bool__ __ceil__ __divmod__ __float__ __floor__ __floordiv__ __getnewargs__ "
     "__index__ __int__ __invert__ __lshift__ __mod__ __mul__ __neg__ __or__ __pos__ __pow__ __radd__ __rand__ "
     "__rdivmod__ __rfloordiv__ __rlshift__ __rmod__ __rmul__ __ror__ __round__ __rpow__ __rrshift__ __rshift__ "
     "__rsub__ __rtruediv__ __rxor__ __sub__ __truediv__ __trunc__ __xor__ as_integer_ratio bit_count bit_length "
     "conjugate denominator from_bytes imag numerator real to_bytes "},
    {"float", "object",
     "__abs__ __add__ __bool__ __ceil__ __divmod__ __float__ __floor__ __floordiv__ __getformat__ __getnewargs__ "
     "__int__ __mod__ __mul__ __neg__ __pos__ __pow__ __radd__ __rdivmod__ __rfloordiv__ __rmod__ __rmul__ "
     "__round__ __rpow__ __rsub__ __rtruediv__ __sub__ __truediv__ __trunc__ as_integer_ratio conjugate fromhex "
     "hex imag is_integer real "},
    {"str", "object",
     "__add__ __contains__ __getitem__ __getnewargs__ __iter__ __len__ __mod__ __mul__ __rmod__ __rmul__ "
     "capitalize casefold center count encode endswith expandtabs find format format_map index isalnum isalpha "
     "isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join ljust "
     "lower lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit "
     "rstrip split splitlines startswith strip swapcase title translate upper zfill "},
    {"list", "object",
     "__add__ __class_getitem__ __contains__ __delitem__ __getitem__ __iadd__ __imul__ __iter__ __len__ __mul__ "
     "__reversed__ __rmul__ __setitem__ append clear copy count extend index insert pop remove reverse sort "},
    {"tuple", "object",
     "__add__ __class_getitem__ __contains__ __getitem__ __getnewargs__ __iter__ __len__ __mul__ __rmul__ count "
     "index "},
    {"Size", "tuple", "__radd__ numel "},
    {"dict", "object",
     "__class_getitem__ __contains__ __delitem__ __getitem__ __ior__ __iter__ __len__ __or__ __reversed__ __ror__ "
     "__setitem__ clear copy fromkeys get items keys pop popitem setdefault update values "},
    {"OrderedDict", "dict", "__dict__ move_to_end "},
    {"defaultdict", "dict", "__copy__ __missing__ default_factory "},
    {"frozenset", "object",
     "__and__ __class_getitem__ __contains__ __iter__ __len__ __or__ __rand__ __ror__ __rsub__ __rxor__ __sub__ "
     "__xor__ copy difference intersection isdisjoint issubset issuperset symmetric_difference union "},
    {"set", "frozenset",
     "__iand__ __ior__ __isub__ __ixor__ add clear difference_update discard intersection_update pop remove "
     "symmetric_difference_update update "},
    {"range", "object", "__bool__ __contains__ __getitem__ __iter__ __len__ __reversed__ count index start step stop "},
    {"slice", "object", "indices start step stop "},
    {"dict_values", "object", "__iter__ __len__ __reversed__ mapping "},
    {"dict_keys", "dict_values",
     "__and__ __contains__ __or__ __rand__ __ror__ __rsub__ __rxor__ __sub__ __xor__ isdisjoint "},
    {"dtype", "object", "abbr is_complex is_floating_point is_signed itemsize to_complex to_real "},
    {"device", "object", "__enter__ __exit__ index type "},
    {"bool", "int", ""},
    {"dict_items", "dict_keys", ""},
    {"ellipsis", "object", ""},
};

}  // namespace

bool python_has_attribute(std::string_view type, std::string_view name) {
  const auto* entry = std::ranges::find(kAttributes, type, [](const auto& each) { return each.type; });
  if (entry == std::end(kAttributes)) return false;
  for (std::string_view rest = entry->names; !rest.empty(); rest.remove_prefix(rest.find(' ') + 1)) {
    if (rest.substr(0, rest.find(' ')) == name) return true;
  }
  return python_has_attribute(entry->extends, name);
}

}  // namespace rl
