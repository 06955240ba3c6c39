#include "base/json.h"

#include <iconv.h>
#include <string.h>
#include <wchar.h>

#define REPLACEMENT 0xfffd

static void print_character(FILE *out, unsigned c)
{
    if (c > 0x10ffff)
        c = REPLACEMENT;
    if (c > 0xffff)
        fprintf(out, "\\u%04x\\u%04x", 0xd7c0 + (c >> 10), 0xdc00 + (c & 0x3ff));
    else if (c == '"' || c == '\\')
        fprintf(out, "\\%c", c);
    else if (c < ' ' || c > '~')
        fprintf(out, "\\u%04x", c);
    else
        fputc((int)c, out);
}

void json_print_string(FILE *out, const char *before, const char *text)
{
    iconv_t decoder = iconv_open("WCHAR_T", "UTF-8"); /* built into the C library */

    fprintf(out, "%s\"", before);
    for (size_t left = strlen(text); left > 0;) {
        wchar_t c = REPLACEMENT;
        size_t room = sizeof c;

        iconv(decoder, (char **)&text, &left, &(char *){(char *)&c}, &room);
        if (room > 0)
            text++, left--;
        print_character(out, c);
    }
    fputc('"', out);
    iconv_close(decoder);
}
