#include "driver/kernel_gpus.hpp"

#include <fcntl.h>

#include <atomic>
#include <future>

#include "common/child.hpp"

namespace nvshim::driver {
namespace {

// Reading the file wakes a sleeping GPU, which takes a laptop up to two seconds.
constexpr std::chrono::seconds information_deadline{4};
constexpr std::chrono::milliseconds patience_with_reader{5};

std::string stall_record(const std::string& bus_id) { return "stalled-" + bus_id; }

// Writes the address, a newline, the file and a NUL. One short write to a pipe stays whole.
void copy_information(const std::string& folder, const std::string& bus_id, const Fd& output) {
  const std::string path = fmt::format("{}/{}/information", folder, bus_id);
  const Fd file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  const std::string text = result_of([&] { return read_all(file.get(), 4000, path); }).value;
  write_all(output.get(), bus_id + '\n' + text + '\0', "a pipe");
}

// Returns the files that were read in time, by bus address.
Fields read_information(const std::string& folder, const Strings& bus_ids) {
  if (bus_ids.empty()) return {};
  const std::string answers = collect_from_child(information_deadline, [&](const Fd& output) {
    std::atomic<std::size_t> next = 0;
    const auto read_rest = [&] {
      for (std::size_t i = next++; i < bus_ids.size(); i = next++)
        copy_information(folder, bus_ids[i], output);
    };
    // One thread is enough unless a GPU blocks it. Then another takes over the rest.
    std::vector<std::future<void>> readers;
    do {
      readers.push_back(std::async(read_rest));
    } while (readers.back().wait_for(patience_with_reader) == std::future_status::timeout &&
             next < bus_ids.size());
    // A reader that could get no thread runs here.
    for (; !readers.empty(); readers.pop_back()) readers.back().get();
  });
  Fields texts;
  for (const std::string_view answer : split(answers, '\0'))
    if (const auto halves = cut(answer, "\n")) texts.emplace(halves->first, halves->second);
  return texts;
}

}  // namespace

KernelGpus::KernelGpus(const Options& options)
    : folder_{Procfs{options}.on_host(join_path(proc_folder, "gpus"))} {}

void KernelGpus::read(const Strings& bus_ids) {
  const Fields texts = read_information(folder_, bus_ids);
  for (const std::string& bus_id : bus_ids) {
    const auto text = texts.find(bus_id);
    if (text == texts.end()) note_stall(bus_id);
    Fields fields = text == texts.end() ? Fields{} : parse_fields(text->second);
    // The file is empty if the driver cannot wake the GPU.
    const auto minor = parse_integer<unsigned>(fields["Device Minor"]);
    const std::string& uuid = fields["GPU UUID"];
    if (!minor)
      silent_.push_back(bus_id);
    else if (fields["GPU Excluded"] != "Yes")
      answering_.push_back({bus_id, *minor, contains(uuid, '?') ? "" : uuid, fields["Model"]});
  }
  std::ranges::sort(answering_, {}, &ProcGpu::bus_id);
  std::ranges::sort(silent_);
}

const std::vector<ProcGpu>& KernelGpus::answering() {
  if (has_been_read_) return answering_;
  const Strings bus_ids = list_folder(folder_);
  const Strings recorded = bus_ids.empty() ? Strings{} : list_records();
  Strings to_read;
  silent_.clear();
  for (const std::string& bus_id : bus_ids)
    (contains(recorded, stall_record(bus_id)) ? silent_ : to_read).push_back(bus_id);
  read(to_read);
  has_been_read_ = true;
  return answering_;
}

const Strings& KernelGpus::silent() {
  answering();
  return silent_;
}

const ProcGpu* KernelGpus::with_minor(unsigned minor) {
  const auto found = std::ranges::find(answering(), minor, &ProcGpu::minor);
  return found == answering_.end() ? nullptr : &*found;
}

const ProcGpu* KernelGpus::with_uuid(std::string_view uuid) {
  for (const ProcGpu& gpu : answering())
    if (!uuid.empty() && equals_ignoring_case(gpu.uuid, uuid)) return &gpu;
  return nullptr;
}

std::size_t KernelGpus::position_of(const ProcGpu& gpu) {
  const auto is_before = [&](const std::string& bus_id) { return bus_id < gpu.bus_id; };
  return static_cast<std::size_t>(std::ranges::count_if(answering(), is_before, &ProcGpu::bus_id) +
                                  std::ranges::count_if(silent_, is_before));
}

bool KernelGpus::ask_again() {
  const std::size_t answered_before = answering().size();
  Strings due;
  std::erase_if(silent_, [&](const std::string& bus_id) {
    const std::string name = stall_record(bus_id);
    const std::vector<Record> stalls = read_records(name);
    if (records_.contains(name) || stalls.empty() || !std::ranges::all_of(stalls, &Record::is_old))
      return false;
    records_[name].clear();
    due.push_back(bus_id);
    return true;
  });
  read(due);
  return answering_.size() > answered_before;
}

void KernelGpus::note_stall(const std::string& bus_id) {
  records_[stall_record(bus_id)] = "This GPU did not answer in time.\n";
}

}  // namespace nvshim::driver
