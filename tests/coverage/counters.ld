/* Gives gcov's counters whole pages of their own, for shared_counters.cpp. It needs -fdata-sections. */
SECTIONS {
  .counters : ALIGN(CONSTANT(MAXPAGESIZE)) {
    HIDDEN(counters_begin = .);
    *(.bss.__gcov0.*)
    . = ALIGN(CONSTANT(MAXPAGESIZE));
    HIDDEN(counters_end = .);
  }
  /* The id follows the note's header and its owner's name. */
  HIDDEN(build_id = ADDR(.note.gnu.build-id) + 16);
} INSERT BEFORE .bss;
