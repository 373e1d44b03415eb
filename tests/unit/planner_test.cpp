// Grant and plan, on surveys that are written by hand. These tests need no folder and no root.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "common/child.hpp"
#include "hook/cdi_hooks.hpp"
#include "planner/allocation.hpp"
#include "planner/prestart_entry.hpp"
#include "tests/unit/containers.hpp"
#include "tests/unit/support.hpp"

namespace nvshim::planner {
namespace {

driver::Node char_node(const std::string& path, unsigned major, unsigned minor) {
  return {{.path = path, .type = "c", .major = major, .minor = minor}};
}

driver::File driver_file(driver::Role role, const std::string& path, Capabilities needed_for,
                         const std::string& soname = "") {
  return {role, path, path, needed_for, soname, !soname.empty(), "/host" + path};
}

// The GPU of index N has the minor N + 5. Node numbers and file names are those of the H100 host
// that tests/sim/host.bash describes.
LiveDevice live_gpu(unsigned index, const std::string& brand = "Nvidia") {
  const unsigned minor = index + 5;
  return {{{.index = index, .minor = minor, .uuid = fmt::format("GPU-{}", index), .brand = brand}},
          {char_node(fmt::format("/dev/nvidia{}", minor), 195, minor)}};
}

Resolution discovered(const Request& request, const std::vector<LiveDevice>& devices) {
  Resolution found{request, Resolution::Answer::discovery, {}, NodePaths{}};
  found.devices = devices;
  for (const LiveDevice& device : devices)
    for (const driver::Node& node : device.nodes) found.node_paths->insert(node.device.path);
  return found;
}

// A host with the GPUs 0 and 1, on which any other id fails to resolve.
struct TwoGpus {
  config::Config config{.mode = Mode::jit_cdi};
  Ask ask;
  Survey survey;

  void asks(const Container& container) { surveys(ask_at_runtime(container, {.config = config})); }

  void surveys(const Ask& asked) {
    using driver::Role;
    ask = asked;
    survey = {.mode = ask.mode};
    survey.programs = {{"/bin/nvidia-cdi-hook"}, false, {"/bin/nvidia-container-runtime-hook"}};
    survey.driver = LiveDriver{
        {"580.1",
         {driver_file(Role::library, "/lib/libcuda.so.580.1", capability::cuda, "libcuda.so.1"),
          driver_file(Role::library, "/lib/libGLX_nvidia.so.580.1", capability::drawing,
                      "libGLX_nvidia.so.0"),
          driver_file(Role::program, "/usr/bin/nvidia-smi", capability::utility),
          driver_file(Role::graphics_support, "/lib/libnvidia-egl-gbm.so.1.1", 0,
                      "libnvidia-egl-gbm.so.1")}},
        {"13.0"},
        {char_node("/dev/nvidiactl", 195, 255), char_node("/dev/nvidia-uvm", 508, 0)}};
    for (const Request& request : ask.requests) {
      const std::string& id = request.name.device;
      if (id == "all")
        survey.resolutions.push_back(discovered(request, {live_gpu(0), live_gpu(1)}));
      else if (id == "0" || id == "1" || id == "GPU-0" || id == "GPU-1")
        survey.resolutions.push_back(discovered(request, {live_gpu(id.back() == '1' ? 1 : 0)}));
      else
        survey.resolutions.push_back({request, Resolution::Answer::discovery, Error{"no " + id}});
    }
  }

  void kubelet_allocates_gpu_1() {
    ask.pod = PodIdentity{"p", "main"};
    const Request own{.name = {"runtime.nvidia.com/gpu", "GPU-1"}};
    survey.allocation = {
        Allocation{{"GPU-1"}, {{own.name.kind, {discovered(own, {live_gpu(1)})}}}}};
  }

  Grant grant() const { return make_grant(ask, survey, config); }
  Plan plan() const { return make_plan(ask, survey, grant(), config); }
  std::string refusal() const { return grant().refusal.value_or(Error{"(none)"}).what(); }
  std::string host_nodes() const {
    Strings names;
    for (const driver::Node& node : plan().host_nodes) names.push_back(base_name(node.device.path));
    return join(names, " ");
  }
};

template <typename Kind>
std::vector<Kind> all_of_kind(const Operations& operations) {
  std::vector<Kind> found;
  for (const Operation& operation : operations)
    if (const auto* one = std::get_if<Kind>(&operation)) found.push_back(*one);
  return found;
}

TEST_CASE_FIXTURE(TwoGpus,
                  "a request that does not resolve refuses the container, and plans nothing") {
  asks({visible("0,7")});
  CHECK(refusal() == "no 7");
  CHECK(ids_of(grant().requests) == "0 7");
  CHECK(plan().edits.empty());
}

TEST_CASE_FIXTURE(TwoGpus, "a request that is denied anyway fails nothing") {
  asks({visible("0,7,1")});
  kubelet_allocates_gpu_1();
  ask.imex_channels.value = {3};
  survey.driver->imex_nodes.fault = Error{"no such channel"};
  CHECK(host_nodes() == "nvidiactl nvidia-uvm nvidia6");
  const Notes notes = grant().notes;
  CHECK(ids_of(notes.at(0).dropped) == "0 7");
  check_has(notes.at(0).text, "the kubelet allocated GPU-1 to container main of pod p");
}

TEST_CASE_FIXTURE(TwoGpus, "all is narrowed to the allocation") {
  asks({visible("all")});
  CHECK(host_nodes() == "nvidiactl nvidia-uvm nvidia5 nvidia6");
  kubelet_allocates_gpu_1();
  CHECK(ids_of(grant().requests) == "GPU-1");
  CHECK(host_nodes() == "nvidiactl nvidia-uvm nvidia6");
}

TEST_CASE_FIXTURE(TwoGpus, "a pod is not silently left without a GPU that may be its own") {
  asks({visible("7")});
  kubelet_allocates_gpu_1();
  survey.driver_fault = Error{"NVML hangs"};
  CHECK(refusal() == "NVML hangs");

  asks({visible("0")});
  kubelet_allocates_gpu_1();
  survey.driver_fault = Error{"NVML hangs"};
  CHECK(refusal() == "(none)");
}

TEST_CASE_FIXTURE(TwoGpus, "requirements warn in the CDI modes, unless they are enforced") {
  const Container container{{{"NVIDIA_VISIBLE_DEVICES", "0"}, {"NVIDIA_REQUIRE_X", "cuda>=14"}}};
  asks(container);
  check_has(notes_at(log::Level::warning, grant().notes), "starting anyway");
  CHECK(refusal() == "(none)");
  config.enforce_requirements = true;
  check_has(refusal(), "unsatisfied condition: cuda>=14");
  config = {.mode = Mode::legacy};
  asks(container);
  check_has(refusal(), "unsatisfied condition: cuda>=14");
}

TEST_CASE_FIXTURE(TwoGpus, "CUDA needs the UVM node, and nothing else does") {
  asks({visible("0")});
  survey.driver->control_nodes.pop_back();
  check_has(refusal(), "/dev/nvidia-uvm does not exist");
  ask.capabilities.value = capability::utility;
  CHECK(host_nodes() == "nvidiactl nvidia5");
}

TEST_CASE_FIXTURE(TwoGpus,
                  "the hook makes the same plan from the grant that the runtime hands it") {
  config.mode = Mode::legacy;
  asks({{{"NVIDIA_VISIBLE_DEVICES", "1"}, {"NVIDIA_DRIVER_CAPABILITIES", "utility,graphics"}}});
  survey.driver->imex_nodes.value = {char_node("/dev/nvidia-caps-imex-channels/channel3", 234, 3)};
  const Plan of_runtime = plan();
  const std::string variable = of_runtime.edits.hooks.at(0).env.back();
  CHECK(variable ==
        "NVSHIM_GRANT=devices=GPU-1 capabilities=graphics,utility imex-channels=3 mig=");

  surveys(ask_for_grant(cut(variable, "=")->second));
  CHECK(ask.imex_channels.value == std::vector<unsigned>{3});
  survey.driver->imex_nodes.value = {of_runtime.host_nodes.back()};
  config.require_kubelet_allocation = config::AllocationRule::enforced;
  CHECK(exemption_of(ask, config));
  CHECK(plan().host_nodes == of_runtime.host_nodes);
  CHECK(plan().operations.size() == of_runtime.operations.size());
  CHECK(plan().edits.empty());
  check_has(error_of([] { ask_for_grant("devices=GPU-1"); }), "NVSHIM_GRANT in the hook's entry");
}

TEST_CASE_FIXTURE(TwoGpus,
                  "the hooks that legacy mode adds for graphics are no engine's injection") {
  config.mode = Mode::legacy;
  Container container = injected("0");
  container.env["NVIDIA_DRIVER_CAPABILITIES"] = "all";
  container.hooks.clear();
  asks(container);
  container.hooks = plan().edits.hooks;
  REQUIRE(container.hooks.size() > 1);
  asks(container);
  CHECK(plan().edits.hooks == container.hooks);
}

TEST_CASE_FIXTURE(TwoGpus, "the prestart hook and the CDI hooks make the same links") {
  const Container container{
      {{"NVIDIA_VISIBLE_DEVICES", "0"}, {"NVIDIA_DRIVER_CAPABILITIES", "all"}}};
  std::map<Mode, std::set<std::string>> links;
  for (const Mode mode : {Mode::legacy, Mode::jit_cdi}) {
    config.mode = mode;
    asks(container);
    Operations operations = plan().operations;
    for (const oci::Hook& entry : plan().edits.hooks)
      append(operations, hook::operations_of(entry));
    for (const CreateLink& link : all_of_kind<CreateLink>(operations))
      links[mode].insert(base_name(link.at.path) + " " + link.target);
  }
  CHECK(links[Mode::legacy].contains("libcuda.so libcuda.so.1"));
  CHECK(links[Mode::legacy].contains("libGLX_indirect.so.0 libGLX_nvidia.so.580.1"));
  CHECK(links[Mode::legacy] == links[Mode::jit_cdi]);
}

TEST_CASE_FIXTURE(TwoGpus, "a GeForce card rules out the image's libcuda") {
  config.mode = Mode::legacy;
  asks({visible("0")});
  CHECK(all_of_kind<ChooseLibcuda>(plan().operations).at(0).host_driver_version == "580.1");
  survey.resolutions[0].devices = {live_gpu(0, "GeForceRTX")};
  CHECK(all_of_kind<ChooseLibcuda>(plan().operations).at(0).host_driver_version.empty());
}

TEST_CASE_FIXTURE(TwoGpus, "an engine's prestart hook is not left to decide a second time") {
  config = {.mode = Mode::legacy};
  asks({});
  CHECK_FALSE(plan().removes_prestart_hooks);
  asks({visible("0")});
  kubelet_allocates_gpu_1();
  CHECK(plan().edits.empty());
  CHECK(plan().removes_prestart_hooks);
}

// From here on, any system call but those for memory, the answer and the exit kills the process.
// The sanitizers make a few of their own when an exception is thrown.
void forbid_system_calls() {
  std::vector<sock_filter> code{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const unsigned call : std::initializer_list<unsigned>{
           SYS_brk, SYS_mmap, SYS_munmap, SYS_madvise, SYS_futex, SYS_write, SYS_close, SYS_pipe2,
           SYS_sigaltstack, SYS_exit_group})
    append(code, {BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)});
  code.push_back(BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS));
  const sock_fprog program{static_cast<unsigned short>(code.size()), code.data()};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
      ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
    throw_errno("loading a seccomp filter");
}

TEST_CASE_FIXTURE(TwoGpus, "ask, grant and plan make no system call") {
  const std::string results = run_in_child("planning", std::chrono::seconds{30}, [&] {
    forbid_system_calls();
    Strings each;
    for (const Mode mode : {Mode::legacy, Mode::jit_cdi})
      for (const char* ids : {"all", "7"}) {
        config.mode = mode;
        asks({{{"NVIDIA_VISIBLE_DEVICES", ids}, {"NVIDIA_DRIVER_CAPABILITIES", "all"}}});
        each.push_back(std::to_string(plan().host_nodes.size()));
      }
    return join(each);
  });
  CHECK(results == "4, 0, 4, 0");
}

TEST_CASE("a container that asks for no GPU reads nothing of the host") {
  const config::LoadedConfig loaded{
      .config = {.forward_without_driver = true,
                 .require_kubelet_allocation = config::AllocationRule::enforced}};
  CHECK(run_in_child("surveying", std::chrono::seconds{30}, [&] {
          forbid_system_calls();
          for (const Container& container : {Container{}, Container{visible("void")}})
            dry_run(container, loaded);
          return std::string{"done"};
        }) == "done");
}

}  // namespace
}  // namespace nvshim::planner
