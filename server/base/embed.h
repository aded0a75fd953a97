#ifndef SERVER_BASE_EMBED_H
#define SERVER_BASE_EMBED_H

/* Defines the string `name` as the content of a text file, named from the project's root. The
 * compiler does not see that dependency, so add it to mk/service.mk. */
#define EMBED_TEXT(name, path)                                                              \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection"); \
    extern const char(name)[] __attribute__((visibility("hidden")))

#endif
