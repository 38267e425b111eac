import { MenuSvg } from '@jupyterlab/ui-components';
import { CommandRegistry } from '@lumino/commands';
import { Menu } from '@lumino/widgets';

import { current, entries, fullLabel } from '../choices';
import { Entry } from '../kernel/protocol';
import { DeviceModel } from '../model';

/**
 * The open list of devices. Its entries stay where they were when it opened, and only their details follow
 * the kernel. The browser's own list would not do: it goes by position, and takes Escape for a choice.
 */
export class DeviceList {
  private readonly _commands = new CommandRegistry();
  private readonly _root = this._newMenu('Devices');
  private readonly _sections = new Map<string, Menu>();

  constructor(private readonly _model: DeviceModel) {
    const { offer } = _model;
    if (offer) {
      this._commands.addCommand('return', { label: offer.label, execute: () => _model.returnToLast() });
      this._root.addItem({ command: 'return' });
      this._root.addItem({ type: 'separator' });
    }
    entries(_model).forEach(entry => this._add(entry));
    if (this._sections.size) {
      this._root.addItem({ type: 'separator' });
    }
    this._sections.forEach(submenu => this._root.addItem({ type: 'submenu', submenu }));
  }

  open(below: HTMLElement, onClose: () => void): void {
    const menus = [this._root, ...this._sections.values()];
    const redraw = (): void => menus.forEach(menu => menu.update());
    this._model.changed.connect(redraw);
    this._root.aboutToClose.connect(() => {
      this._model.changed.disconnect(redraw);
      // The chosen entry's command runs after this.
      setTimeout(() => {
        menus.forEach(menu => menu.dispose());
        onClose();
      });
    });
    const { left, bottom } = below.getBoundingClientRect();
    this._root.open(left, bottom);
    this._root.activeIndex = this._root.items.findIndex(
      item => item.isToggled || item.submenu?.items.some(one => one.isToggled),
    );
  }

  private _add(entry: Entry): void {
    const { spec, section } = entry;
    const latest = (): Entry => entries(this._model).find(one => one.spec === spec) ?? entry;
    const command = `choose ${spec}`;
    this._commands.addCommand(command, {
      label: () => fullLabel(latest()),
      dataset: { spec },
      isEnabled: () => latest().usable,
      isToggled: () => spec === current(this._model),
      execute: () => this._model.link.choose(spec),
    });
    if (section && !this._sections.has(section)) {
      this._sections.set(section, this._newMenu(section));
    }
    (section ? this._sections.get(section)! : this._root).addItem({ command });
  }

  private _newMenu(title: string): Menu {
    const menu = new MenuSvg({ commands: this._commands });
    menu.title.label = title;
    menu.contentNode.setAttribute('aria-label', title);
    menu.addClass('devwidget-list');
    return menu;
  }
}
