#include "support/permissions.h"

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { OTHERS_TO_GROUP = 3 }; /* bits */

/* Under an access list, the group's bits are the most that anyone on the list may do. */
static bool has_access_list(const char *path)
{
    return getxattr(path, "system.posix_acl_access", NULL, 0) > 0;
}

void permissions_limit(const char *path, const char *source)
{
    struct stat own, allowed;

    if (stat(path, &own) != 0 || stat(source, &allowed) != 0)
        return;
    mode_t group = allowed.st_mode & S_IRWXG, others = allowed.st_mode & S_IRWXO;
    if (own.st_gid != allowed.st_gid || has_access_list(source)) {
        others &= group >> OTHERS_TO_GROUP;
        group = others << OTHERS_TO_GROUP;
    }
    mode_t denied = (S_IRWXG | S_IRWXO) & ~(group | others);
    if (own.st_mode & denied)
        chmod(path, own.st_mode & ALLPERMS & ~denied);
}

void permissions_inherit(const char *path, const char *replaced)
{
    struct stat old;

    if (stat(replaced, &old) != 0)
        return;
    (void)!chown(path, (uid_t)-1, old.st_gid);
    chmod(path, old.st_mode & (S_ISDIR(old.st_mode) ? ALLPERMS : ACCESSPERMS));
    permissions_limit(path, replaced);
}

void permissions_inherit_owner(const char *path, const char *replaced)
{
    struct stat old;

    if (stat(replaced, &old) == 0)
        (void)!chown(path, old.st_uid, (gid_t)-1);
}
