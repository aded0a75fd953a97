/* Who may use a new file or folder. Set them while nobody else can reach it. A file system that
 * keeps no permissions, and a file that is not there, are passed over. */
#ifndef SUPPORT_PERMISSIONS_H
#define SUPPORT_PERMISSIONS_H

/* Takes from the group and the others of `path` each right that they lack on `source`. */
void permissions_limit(const char *path, const char *source);

/* Gives `path` the mode and, as far as this user may, the group of what it will replace. */
void permissions_inherit(const char *path, const char *replaced);

/* The same for the owner, which only root can change. */
void permissions_inherit_owner(const char *path, const char *replaced);

#endif
