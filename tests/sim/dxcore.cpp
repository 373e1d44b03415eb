// A stand-in for WSL2's libdxcore.so. Its adapters are the lines of /run/sim/adapters, each a WDDM
// version and a driver store. With "old-windows" in /run/sim/faults, only the older enumeration
// works. The layouts match internal/dxcore/dxcore.c of nvidia-container-toolkit v1.20.0.
#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

namespace {

constexpr int success = 0;
constexpr int failure = -1;
// This is the first handle in the logs of NVIDIA/nvidia-docker#1551.
constexpr unsigned first_handle = 0x40000000;

struct AdapterInfo {
  unsigned handle, luid_low, luid_high, sources, flag;
};
struct Enumeration2 {
  unsigned count;
  AdapterInfo* adapters;
};
struct Enumeration3 {
  unsigned long long filter;
  Enumeration2 list;
};
struct Query {
  unsigned handle, question;
  void* answer;
  unsigned size;
};
struct Registry {
  unsigned kind, flags;
  wchar_t name[260];
  unsigned value_type, physical_adapter, value_size, status;
  unsigned long long value;
};

struct Adapter {
  unsigned wddm = 0;
  std::string store;
};

std::vector<Adapter> adapters() {
  std::vector<Adapter> list;
  std::ifstream file{"/run/sim/adapters"};
  for (Adapter adapter; file >> adapter.wddm >> adapter.store;) list.push_back(adapter);
  return list;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int D3DKMTEnumAdapters2(Enumeration2* list) {
  const auto count = static_cast<unsigned>(adapters().size());
  if (list->adapters && list->count < count) return failure;
  list->count = count;
  for (unsigned index = 0; list->adapters && index < count; ++index)
    list->adapters[index] = {.handle = first_handle + index};
  return success;
}

int D3DKMTEnumAdapters3(Enumeration3* filtered) {
  std::string fault;
  std::ifstream{"/run/sim/faults"} >> fault;
  return fault == "old-windows" ? failure : D3DKMTEnumAdapters2(&filtered->list);
}

int D3DKMTQueryAdapterInfo(Query* query) {
  const Adapter adapter = adapters().at(query->handle - first_handle);
  if (query->question == 13) {
    *static_cast<unsigned*>(query->answer) = adapter.wddm;
    return success;
  }
  auto* record = static_cast<Registry*>(query->answer);
  if (query->question != 48 || query->size < sizeof(Registry) || record->kind != 2) return failure;
  record->value_size = static_cast<unsigned>((adapter.store.size() + 1) * sizeof(wchar_t));
  if (query->size >= sizeof(Registry) + record->value_size)
    std::ranges::copy(adapter.store, reinterpret_cast<wchar_t*>(&record->value));
  return success;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
