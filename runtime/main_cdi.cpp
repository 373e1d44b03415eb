#include "runtime/runtime.hpp"

int main(int argc, char** argv) {
  return nvshim::runtime::run(argc, argv, nvshim::config::Mode::cdi);
}
