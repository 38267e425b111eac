import { ISettingRegistry } from '@jupyterlab/settingregistry';
import { Signal } from '@lumino/signaling';

/** The user's settings, as in schema/plugin.json. */
export class Options {
  readonly changed = new Signal<this, void>(this);
  /** Off until the settings have been read, since loading cannot be taken back. */
  watch = false;
  showNotices = true;
  showMemory = true;
  rememberDevice = true;
  autosave = false;

  follow(settings: ISettingRegistry.ISettings): void {
    const read = (): void => {
      for (const name of ['watch', 'showNotices', 'showMemory', 'rememberDevice'] as const) {
        this[name] = settings.composite[name] !== false;
      }
      this.autosave = settings.composite.autosave === true;
      this.changed.emit();
    };
    settings.changed.connect(read);
    read();
  }
}
