// The smallest ELF file that passes for a library.
#pragma once

#include <elf.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace nvshim {

template <typename Value>
std::string bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// These are the contents of .note.cuda.fwd_compatibility in NVIDIA's libcuda.so.575.57.08, and in
// Orin's libcuda.so.1.1 of CUDA 13.2, as nvidia-container-toolkit's testdata/compat keeps them at
// commit d34b3046. In the libraries, NUL bytes follow.
inline constexpr std::string_view note_of_575 =
    R"({"format":1,"CUDA version":"12.9","driver":[535,550,560,565,570,575],)"
    R"("device":[1,2,7,8,9,10,11,12,13,14]})";
inline constexpr std::string_view note_of_orin = R"({"format":1,"CUDA version":"13.2"})";

struct TestLibrary {
  std::string soname;
  std::uint16_t machine = EM_X86_64;
  std::string compat_note;
  std::size_t note_overrun = 0;  // The note claims this many bytes more than it has.
};

// The layout is: header, two segments, three sections, dynamic table, strings, note.
inline std::string elf_file(const TestLibrary& library) {
  constexpr std::size_t base = 0x200000, sections_at = 64 + 2 * 56, dynamic_at = sections_at + 192;
  constexpr std::size_t strings_at = dynamic_at + 3 * sizeof(Elf64_Dyn);
  const std::string strings =
      std::string{"\0.note.cuda.fwd_compatibility\0", 30} + library.soname + '\0';
  const std::string note =
      library.compat_note.empty()
          ? ""
          : bytes_of(Elf64_Nhdr{
                19, static_cast<Elf64_Word>(library.compat_note.size() + library.note_overrun),
                0}) +
                std::string{"NVIDIA Corporation\0\0", 20} + library.compat_note;

  const Elf64_Ehdr header{.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                          .e_type = ET_DYN,
                          .e_machine = library.machine,
                          .e_phoff = sizeof header,
                          .e_shoff = sections_at,
                          .e_phentsize = sizeof(Elf64_Phdr),
                          .e_phnum = 2,
                          .e_shentsize = sizeof(Elf64_Shdr),
                          .e_shnum = 3,
                          .e_shstrndx = 1};
  const std::size_t note_at = strings_at + strings.size();
  return bytes_of(header) +
         bytes_of(Elf64_Phdr{.p_type = PT_LOAD, .p_vaddr = base, .p_filesz = note_at}) +
         bytes_of(Elf64_Phdr{.p_type = PT_DYNAMIC, .p_offset = dynamic_at, .p_filesz = 48}) +
         bytes_of(Elf64_Shdr{}) +
         bytes_of(Elf64_Shdr{.sh_offset = strings_at, .sh_size = strings.size()}) +
         bytes_of(Elf64_Shdr{.sh_name = 1, .sh_offset = note_at, .sh_size = note.size()}) +
         bytes_of(Elf64_Dyn{DT_STRTAB, {base + strings_at}}) +
         bytes_of(Elf64_Dyn{library.soname.empty() ? DT_NULL : DT_SONAME, {30}}) +
         bytes_of(Elf64_Dyn{}) + strings + note;
}

}  // namespace nvshim
