#include "pipeline/runner/rpath.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CPP_LIBRARY "libstdc++.so.6"

typedef ElfW(Ehdr) Header;
typedef ElfW(Shdr) Section;
typedef ElfW(Dyn) Entry;

static bool read_at(int file, uint64_t offset, void *bytes, size_t size)
{
    return pread(file, bytes, size, (off_t)offset) == (ssize_t)size;
}

static bool read_section(int file, const Header *header, size_t index, Section *section)
{
    return index < header->e_shnum &&
           read_at(file, header->e_shoff + index * sizeof *section, section, sizeof *section);
}

static bool find_dynamic_section(int file, Section *dynamic, Section *strings)
{
    Header header;

    if (!read_at(file, 0, &header, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
        header.e_shentsize != sizeof *dynamic)
        return false;
    for (size_t i = 0; read_section(file, &header, i, dynamic); i++)
        if (dynamic->sh_type == SHT_DYNAMIC)
            return read_section(file, &header, dynamic->sh_link, strings);
    return false;
}

static Path read_rpath(int file)
{
    Section dynamic, strings;
    Entry entry;
    Path rpath = {""};

    if (!find_dynamic_section(file, &dynamic, &strings))
        return rpath;
    for (uint64_t at = dynamic.sh_offset;
         read_at(file, at, &entry, sizeof entry) && entry.d_tag != DT_NULL; at += sizeof entry)
        if (entry.d_tag == DT_RUNPATH || (entry.d_tag == DT_RPATH && !*rpath.text))
            (void)!pread(file, rpath.text, PATH_MAX, (off_t)(strings.sh_offset + entry.d_un.d_val));
    return rpath;
}

static Path fill_in_origin(const char *folder, const char *library)
{
    const char *rest = text_after(folder, "$ORIGIN");

    if (!rest)
        rest = text_after(folder, "${ORIGIN}");
    return rest ? path_format("%s.%s", path_folder(library).text, rest) : path_format("%s", folder);
}

Path rpath_of(const char *library)
{
    int file = open(library, O_RDONLY | O_CLOEXEC);
    Path folders = {""};

    if (file < 0)
        return folders;
    Path stored = read_rpath(file);
    close(file);
    for (char *rest = stored.text, *folder; (folder = strsep(&rest, ":"));)
        if (*folder)
            text_append(folders.text, sizeof folders.text,
                        "%s:", fill_in_origin(folder, library).text);
    return folders;
}

/* The file behind the link, whose name ends with the release, as in libstdc++.so.6.0.30. */
static bool find_loaded_cpp_library(Path *file)
{
    void *handle = dlopen(CPP_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    const struct link_map *map;

    if (!handle)
        return false;
    bool found = dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 && realpath(map->l_name, file->text);
    dlclose(handle);
    return found;
}

Path rpath_newer_cpp_library(const char *library)
{
    Path folders = rpath_of(library), loaded, own;

    if (!find_loaded_cpp_library(&loaded))
        return (Path){""};
    for (char *rest = folders.text, *folder; (folder = strsep(&rest, ":")) && *folder;)
        if (realpath(PATH("%s/" CPP_LIBRARY, folder), own.text) &&
            strverscmp(path_name(own.text), path_name(loaded.text)) > 0)
            return own;
    return (Path){""};
}
