// The file that audit-log names: one line of JSON for each container that asks for a GPU.
#pragma once

#include "ledger/entry.hpp"

namespace nvshim::ledger {

// Adds the whole line or none of it. The file is opened afresh, so it can be rotated in any way.
void append_to_audit_log(const std::string& path, const Entry& entry);

}  // namespace nvshim::ledger
