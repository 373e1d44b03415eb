// The kernel's list of GPUs. Whatever was recorded earlier is checked against it.
#pragma once

#include "driver/procfs.hpp"
#include "driver/records.hpp"

namespace nvshim::driver {

struct ProcGpu {
  std::string bus_id;
  unsigned minor = 0;
  std::string uuid;  // It is empty if the driver has not yet read it from the GPU.
  std::string model;
};

// A GPU's `information` file can block for good, so each is read once, by a child, under a
// deadline. A GPU that has missed it is silent, and is left alone until somebody asks for it.
class KernelGpus {
 public:
  explicit KernelGpus(const Options& options);

  // The GPUs come by bus address, without the silent ones and those that the module excludes.
  const std::vector<ProcGpu>& answering();
  // Returns bus addresses.
  const Strings& silent();
  const ProcGpu* with_minor(unsigned minor);
  const ProcGpu* with_uuid(std::string_view uuid);
  // Returns a GPU's place in the order of bus addresses, which is how NVML numbers them.
  std::size_t position_of(const ProcGpu& gpu);
  std::size_t count() { return answering().size() + silent().size(); }

  // Tries the GPUs that have been silent for a minute. Returns whether one of them now answers.
  bool ask_again();
  // Notes that a GPU did not answer NVML, so that later starts take it for silent.
  void note_stall(const std::string& bus_id);

  bool has_been_read() const { return has_been_read_; }
  const Records& records() const { return records_; }

 private:
  void read(const Strings& bus_ids);

  std::string folder_;
  bool has_been_read_ = false;
  std::vector<ProcGpu> answering_;
  Strings silent_;
  Records records_;
};

}  // namespace nvshim::driver
