#include "hook/rootfs/confinement.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <csignal>
#include <thread>

#include "hook/rootfs/file_changes.hpp"
#include "tests/unit/test_image.hpp"

namespace nvshim::hook {
namespace {

TEST_CASE("confined work returns any strings, or its error") {
  const Strings items{"", "3:a", std::string{"\0\n", 2}, repeat("x", mebibyte)};
  CHECK(run_confined("work", [&] { return Strings{items}; }) == items);
  CHECK(error_of([] { run_confined("work", []() -> Strings { throw Error{"cause"}; }); }) ==
        "cause");
}

TEST_CASE("confined work can read and do nothing else") {
  const TemporaryFolder folder;
  const std::string file = folder.write("file", "contents");
  const Strings succeeded = run_confined("work", [&] {
    Strings done{read_file(file, mebibyte)};
    if (::open(file.c_str(), O_WRONLY) >= 0) done.emplace_back("write");
    if (::open(file.c_str(), O_RDONLY | O_TRUNC) >= 0) done.emplace_back("truncate");
    if (::open((file + "2").c_str(), O_CREAT, 0600) >= 0) done.emplace_back("create");
    if (::unlink(file.c_str()) == 0) done.emplace_back("unlink");
    if (::socket(AF_UNIX, SOCK_STREAM, 0) >= 0) done.emplace_back("socket");
    if (::kill(0, 0) == 0) done.emplace_back("kill");
    ::execl("/bin/false", "false", nullptr);
    return done;
  });
  CHECK(succeeded == Strings{"contents"});
}

TEST_CASE("confined work can start a thread, which is as confined, but no process") {
  const TemporaryFolder folder;
  const std::string file = folder.write("file", "contents");
  const Strings succeeded = run_confined("work", [&] {
    Strings done;
    std::thread{[&] {
      done.emplace_back("thread");
      if (::unlink(file.c_str()) == 0) done.emplace_back("unlink");
    }}.join();
    if (::fork() >= 0) done.emplace_back("fork");
    return done;
  });
  CHECK(succeeded == Strings{"thread"});
}

TEST_CASE("confined work keeps at most a capability to read") {
  const std::string status = run_confined("work", [] {
                               return Strings{read_file("/proc/self/status", mebibyte)};
                             }).front();
  const auto rest = cut(status, "CapPrm:\t");
  REQUIRE(rest);
  CHECK(contains(Strings{"0000000000000000", "0000000000000002", "0000000000000004"},
                 rest->second.substr(0, 16)));
  check_has(status, "NoNewPrivs:\t1");
}

TEST_CASE("a confined plan cannot name a file that it was not offered") {
  TestImage image;
  for (const FileChange& change : {FileChange{FileChange::Kind::file, "/etc/passwd", "x"},
                                   FileChange{FileChange::Kind::link, "/lib/x", "/etc/passwd"}})
    check_has(error_of([&] {
                change_files(image.mounts, "work", {"/etc/ld.so.cache"},
                             [&](Attempt) { return FileChanges{change}; });
              }),
              "refusing an unexpected change");
  CHECK(image.root.list("/").empty());
}

}  // namespace
}  // namespace nvshim::hook
